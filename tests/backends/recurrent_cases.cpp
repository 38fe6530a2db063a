#include <cmath>

#include "backends/cases.h"
#include "base/elements.h"

namespace lamina::test {
namespace {

struct RecurrentDraw {
  std::string type;
  int64_t steps;
  int64_t batch;
  int64_t inputs;
  int64_t hidden;
};

Attributes draw_cell_attributes(TestModel& m, const RecurrentDraw& cell, int64_t directions) {
  const std::string direction = directions == 2 ? "bidirectional" : m.pick({"forward", "reverse"});
  Attributes attributes{{"direction", direction}, {"layout", m.between(0, 1)}};
  if (m.one_in(4)) {
    attributes.set("clip", 0.8F);
  }
  if (cell.type != "RNN") {
    attributes.set(cell.type == "GRU" ? "linear_before_reset" : "input_forget", m.between(0, 1));
  }
  return attributes;
}

void add_recurrent(TestModel& m, const RecurrentDraw& cell) {
  const auto& [type, steps, batch, inputs, hidden] = cell;
  const int64_t directions = m.between(1, 2);
  const int64_t rows = hidden * (type == "LSTM" ? 4 : type == "GRU" ? 3 : 1);
  const Attributes attributes = draw_cell_attributes(m, cell, directions);
  const bool batch_first = attributes.get<int64_t>("layout") == 1;
  const auto weight = [&](const Shape& shape) {
    const float scale = 1 / std::sqrt(static_cast<float>(shape.back()));
    const Tensor values = m.uniform(shape, -scale, scale);
    return m.one_in(3) ? m.input(values) : m.constant(values);
  };
  const auto optional_weight = [&](int64_t size) {
    return m.one_in(3) ? std::string() : weight({directions, size});
  };
  const auto by_layout = [&](int64_t other, int64_t size) {
    return m.input_in_any_layout(batch_first ? Shape{cell.batch, other, size}
                                             : Shape{other, cell.batch, size});
  };
  const auto state = [&] {
    return m.one_in(3) ? std::string() : by_layout(directions, cell.hidden);
  };
  const Shape drawn = m.sizes(batch, 0, steps);
  const Tensor lengths = make_tensor({batch}, std::vector<int32_t>(drawn.begin(), drawn.end()));
  Names arguments{by_layout(steps, inputs),
                  weight({directions, rows, inputs}),
                  weight({directions, rows, hidden}),
                  optional_weight(2 * rows),
                  m.one_in(2) ? std::string() : m.input(lengths),
                  state()};
  if (type == "LSTM") {
    arguments.push_back(state());
    arguments.push_back(optional_weight(3 * hidden));
  }
  const Names results = m.nodes(type, arguments, type == "LSTM" ? 3 : 2, attributes);
  const int64_t subset = m.between(1, (1 << results.size()) - 1);
  for (size_t index = 0; index < results.size(); ++index) {
    if ((subset >> index & 1) != 0) {
      m.output(m.one_in(2) ? results[index] : m.node("Neg", {results[index]}));
    }
  }
}

void add_small_cell(TestModel& m, const std::string& type) {
  add_recurrent(m, {type, m.between(1, 9), m.between(1, 7), m.between(1, 40), m.between(1, 70)});
}

std::string any_cell(TestModel& m) {
  return m.pick({"RNN", "GRU", "LSTM", "LSTM"});
}

/// More steps than are multiplied at once.
void long_sequences(TestModel& m) {
  add_recurrent(m, {any_cell(m), m.between(100, 400), 9, m.between(1, 5), m.between(20, 33)});
}

void many_sequences(TestModel& m) {
  add_recurrent(m, {any_cell(m), m.between(6, 8), m.between(90, 250), 7, m.between(10, 30)});
}

/// Weights that threads share out, and that are read in several sweeps.
void wide_cells(TestModel& m) {
  add_recurrent(
      m, {any_cell(m), m.between(1, 4), m.between(1, 3), m.between(1, 300), m.between(200, 420)});
}

}  // namespace

std::vector<Case> recurrent_cases() {
  return {
      {"rnn", [](TestModel& m) { add_small_cell(m, "RNN"); }, "rnn"},
      {"gru", [](TestModel& m) { add_small_cell(m, "GRU"); }, "gru"},
      {"lstm", [](TestModel& m) { add_small_cell(m, "LSTM"); }, "lstm"},
      {"long_sequences", long_sequences, "lstm", 4},
      {"many_sequences", many_sequences, "lstm", 4},
      {"wide_cells", wide_cells, "lstm", 2},
  };
}

}  // namespace lamina::test
