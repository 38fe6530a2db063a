#include "ops/recurrent.h"

#include <algorithm>
#include <cctype>
#include <cmath>
#include <numeric>
#include <optional>

#include "base/watch.h"
#include "ops/checks.h"
#include "ops/family.h"
#include "ops/functions.h"

namespace lamina {
namespace {

struct GateFunctionRow {
  std::string_view name;
  /// The default of each parameter that it has.
  std::optional<float> alpha;
  std::optional<float> beta;
};

/// In the order of `GateFunction::Kind`.
constexpr std::array<GateFunctionRow, 11> kGateFunctions = {{
    {"Sigmoid"},
    {"Tanh"},
    {"Relu"},
    {"Affine", 1, 0},
    {"LeakyRelu", 0.01F},
    {"ThresholdedRelu", 1},
    {"ScaledTanh", 1, 1},
    {"HardSigmoid", 0.2F, 0.5F},
    {"Elu", 1},
    {"Softsign"},
    {"Softplus"},
}};

/// Only a function that has an alpha or a beta takes the next from that list.
std::vector<GateFunction> read_gate_functions(const Attributes& attributes) {
  const auto names = attributes.get<std::vector<std::string>>("activations", {});
  const auto alphas = attributes.get<std::vector<float>>("activation_alpha", {});
  const auto betas = attributes.get<std::vector<float>>("activation_beta", {});
  const auto take = [](std::span<const float>& list, std::optional<float> otherwise) {
    if (!otherwise || list.empty()) {
      return otherwise.value_or(0);
    }
    const float value = list.front();
    list = list.subspan(1);
    return value;
  };
  const auto lower = [](unsigned char letter) { return std::tolower(letter); };
  std::span<const float> alphas_left = alphas;
  std::span<const float> betas_left = betas;
  std::vector<GateFunction> functions;
  functions.reserve(names.size());
  for (const std::string& name : names) {
    const auto* row = std::ranges::find_if(kGateFunctions, [&](const GateFunctionRow& candidate) {
      return std::ranges::equal(name, candidate.name, {}, lower, lower);
    });
    if (row == kGateFunctions.end()) {
      fail<InvalidModel>("the attribute \"activations\" names \"{}\", which is not an activation",
                         name);
    }
    functions.push_back({static_cast<GateFunction::Kind>(row - kGateFunctions.begin()),
                         take(alphas_left, row->alpha), take(betas_left, row->beta)});
  }
  return functions;
}

Shape recurrent_state_shape(const RecurrentSizes& sizes, bool batch_first) {
  return batch_first ? Shape{sizes.batch, sizes.directions, sizes.hidden}
                     : Shape{sizes.directions, sizes.batch, sizes.hidden};
}

/// The elements of an input, or that many zeros if it is left out.
std::vector<double> doubles_or_zeros(const Arguments& inputs, std::size_t index, int64_t count) {
  return inputs.has(index) ? to_doubles(inputs[index].value) : std::vector<double>(count);
}

/// Takes the state of one sequence through one step.
class ReferenceCell {
 public:
  using State = std::span<double>;

  ReferenceCell(const Recurrent& op, const Arguments& inputs, int64_t direction)
      : op_(op),
        sizes_(op.sizes(inputs)),
        direction_(direction),
        rows_(op.gates() * sizes_.hidden),
        input_weight_(to_doubles(inputs[Recurrent::kInputWeight].value)),
        state_weight_(to_doubles(inputs[Recurrent::kStateWeight].value)),
        bias_(doubles_or_zeros(inputs, Recurrent::kBias, sizes_.directions * 2 * rows_)),
        peepholes_(inputs.has(Recurrent::kPeepholes)
                       ? to_doubles(inputs[Recurrent::kPeepholes].value)
                       : std::vector<double>()) {}

  void step(const double* x, State hidden, State cell) const {
    const std::vector<double> before(hidden.begin(), hidden.end());
    if (op_.cell == Recurrent::Cell::gru) {
      step_gru(x, before, hidden);
    } else if (op_.cell == Recurrent::Cell::lstm) {
      step_lstm(x, before, hidden, cell);
    } else {
      for (int64_t unit = 0; unit < sizes_.hidden; ++unit) {
        hidden[unit] = activate(0, from_input(x, 0, unit) + from_state(before, 0, unit));
      }
    }
  }

 private:
  double from_input(const double* x, int64_t gate, int64_t unit) const {
    const int64_t row = gate * sizes_.hidden + unit;
    const double* weights = input_weight_.data() + (direction_ * rows_ + row) * sizes_.inputs;
    return std::inner_product(x, x + sizes_.inputs, weights, bias_[2 * direction_ * rows_ + row]);
  }

  double from_state(const std::vector<double>& state, int64_t gate, int64_t unit) const {
    const int64_t row = gate * sizes_.hidden + unit;
    const double* weights = state_weight_.data() + (direction_ * rows_ + row) * sizes_.hidden;
    return std::inner_product(state.begin(), state.end(), weights,
                              bias_[(2 * direction_ + 1) * rows_ + row]);
  }

  double activate(std::size_t function, double sum) const {
    return op_.functions[direction_][function](std::clamp<double>(sum, -op_.clip, op_.clip));
  }

  void step_gru(const double* x, const std::vector<double>& before, State hidden) const {
    const auto gate = [&](int64_t index, int64_t unit) {
      return activate(0, from_input(x, index, unit) + from_state(before, index, unit));
    };
    std::vector<double> reset = before;
    for (int64_t unit = 0; unit < sizes_.hidden; ++unit) {
      reset[unit] *= gate(1, unit);
    }
    for (int64_t unit = 0; unit < sizes_.hidden; ++unit) {
      const double kept = op_.linear_before_reset ? gate(1, unit) * from_state(before, 2, unit)
                                                  : from_state(reset, 2, unit);
      const double update = gate(0, unit);
      hidden[unit] =
          (1 - update) * activate(1, from_input(x, 2, unit) + kept) + update * before[unit];
    }
  }

  void step_lstm(const double* x, const std::vector<double>& before, State hidden,
                 State cell) const {
    for (int64_t unit = 0; unit < sizes_.hidden; ++unit) {
      const auto sum = [&](int64_t index) {
        return from_input(x, index, unit) + from_state(before, index, unit);
      };
      const auto gate = [&](int64_t index) {
        const int64_t peephole = (3 * direction_ + index) * sizes_.hidden + unit;
        return activate(0,
                        sum(index) + (peepholes_.empty() ? 0 : peepholes_[peephole] * cell[unit]));
      };
      const double input = gate(0);
      const double forget = op_.input_forget ? 1 - input : gate(2);
      cell[unit] = forget * cell[unit] + input * activate(1, sum(3));
      hidden[unit] = gate(1) * op_.functions[direction_][2](cell[unit]);
    }
  }

  const Recurrent& op_;
  RecurrentSizes sizes_;
  int64_t direction_;
  int64_t rows_;
  std::vector<double> input_weight_;
  std::vector<double> state_weight_;
  std::vector<double> bias_;
  std::vector<double> peepholes_;
};

}  // namespace

double GateFunction::operator()(double x) const {
  const auto as = [&](Function function) { return row_of(function).formula(x, alpha, beta); };
  switch (kind) {
    case Kind::sigmoid:
      return as(Function::sigmoid);
    case Kind::tanh:
      return as(Function::tanh);
    case Kind::relu:
      return as(Function::relu);
    case Kind::affine:
      return alpha * x + beta;
    case Kind::leaky_relu:
      return as(Function::leaky_relu);
    case Kind::thresholded_relu:
      return x < alpha ? 0 : x;
    case Kind::scaled_tanh:
      return alpha * std::tanh(beta * x);
    case Kind::hard_sigmoid:
      return as(Function::hard_sigmoid);
    case Kind::elu:
      return as(Function::elu);
    case Kind::softsign:
      return as(Function::softsign);
    case Kind::softplus:
      break;
  }
  return as(Function::softplus);
}

Recurrent::Recurrent(const Node& node)
    : cell(node.type == "LSTM"  ? Cell::lstm
           : node.type == "GRU" ? Cell::gru
                                : Cell::plain),
      direction(static_cast<Direction>(
          choice(node.attributes, "direction", {"forward", "reverse", "bidirectional"}))),
      batch_first(within("layout", node.attributes.get<int64_t>("layout", 0), 0, 1) == 1),
      hidden_size(
          within("hidden_size", node.attributes.get<int64_t>("hidden_size", 0), 0, kMaxElements)),
      clip(node.attributes.get<float>("clip", std::numeric_limits<float>::infinity())),
      input_forget(flag(node.attributes, "input_forget")),
      linear_before_reset(flag(node.attributes, "linear_before_reset")) {
  if (std::isnan(clip) || clip <= 0) {
    fail<InvalidModel>("the attribute \"clip\" is {}, but must be above zero", clip);
  }
  const std::vector<GateFunction> named = read_gate_functions(node.attributes);
  if (named.empty()) {
    if (cell != Cell::plain) {
      functions[0][0].kind = functions[1][0].kind = GateFunction::Kind::sigmoid;
    }
    return;
  }
  // The specification's own default for RNN names two, whatever the direction.
  const std::size_t count = cell == Cell::lstm ? 3 : cell == Cell::gru ? 2 : 1;
  if (named.size() != 2 * count && (named.size() != count || direction == Direction::both)) {
    fail<InvalidModel>("the attribute \"activations\" names {}, but each direction needs {}",
                       named.size(), count);
  }
  for (std::size_t index = 0; index < named.size(); ++index) {
    functions[index / count][index % count] = named[index];
  }
}

RecurrentSizes Recurrent::sizes(const Arguments& inputs) const {
  const Shape& data = inputs[kData].shape;
  return {.steps = data[batch_first ? 1 : 0],
          .batch = data[batch_first ? 0 : 1],
          .inputs = data[2],
          .hidden = hidden_size > 0 ? hidden_size : inputs[kStateWeight].shape[2],
          .directions = direction == Direction::both ? 2 : 1};
}

void Recurrent::check_length(int64_t length, int64_t steps) {
  if (length < 0 || length > steps) {
    fail<InvalidInput>("a sequence has the length {}, but the data has {} steps", length, steps);
  }
}

std::vector<TensorType> Recurrent::infer(const Arguments& inputs) const {
  const Fact& x = inputs[kData];
  expect_floating(x);
  expect_rank(x, 3);
  expect_rank(inputs[kStateWeight], 3);
  const RecurrentSizes all = sizes(inputs);
  const auto [steps, batch, input_size, hidden, directions] = all;
  const auto expect = [&](Input index, std::string_view role, Sizes shape) {
    if (!inputs.has(index)) {
      return;
    }
    if (index == kLengths) {
      expect_indices(inputs[index]);
    } else {
      expect_same_type(x, inputs[index]);
    }
    if (!std::ranges::equal(inputs[index].shape, shape)) {
      fail<InvalidInput>("the {} {} must have the shape {}, for the data {} and {} hidden units",
                         role, inputs[index].label(), to_string(shape), x.label(), hidden);
    }
  };
  const Shape state = recurrent_state_shape(all, batch_first);
  expect(kStateWeight, "recurrent weight", std::array{directions, gates() * hidden, hidden});
  expect(kInputWeight, "input weight", std::array{directions, gates() * hidden, input_size});
  expect(kBias, "bias", std::array{directions, 2 * gates() * hidden});
  expect(kLengths, "sequence lengths", std::array{batch});
  expect(kFirstHidden, "initial state", state);
  expect(kFirstCell, "initial cell state", state);
  expect(kPeepholes, "peepholes", std::array{directions, 3 * hidden});
  check_shape(state);
  auto types = one_output(x.dtype, batch_first ? Shape{batch, steps, directions, hidden}
                                               : Shape{steps, directions, batch, hidden});
  types.resize(3, {x.dtype, state});
  return types;
}

void Recurrent::run(const Arguments& inputs, const Arguments& outputs) const {
  const auto [steps, batch, input_size, hidden, directions] = sizes(inputs);
  const std::vector<int64_t> lengths = inputs.has(kLengths) ? to_integers(inputs[kLengths].value)
                                                            : std::vector<int64_t>(batch, steps);
  const std::vector<double> x = to_doubles(inputs[kData].value);
  const int64_t state_size = directions * batch * hidden;
  std::vector<double> hiddens = doubles_or_zeros(inputs, kFirstHidden, state_size);
  std::vector<double> cells = doubles_or_zeros(inputs, kFirstCell, state_size);
  std::vector<double> y(outputs.has(0) ? steps * state_size : 0);

  for (int64_t d = 0; d < directions; ++d) {
    const ReferenceCell reference(*this, inputs, d);
    for (int64_t n = 0; n < batch; ++n) {
      check_length(lengths[n], steps);
      const int64_t state = (batch_first ? n * directions + d : d * batch + n) * hidden;
      const auto h = std::span(hiddens).subspan(state, hidden);
      const auto c = std::span(cells).subspan(state, hidden);
      for (int64_t step = 0; step < lengths[n]; ++step) {
        check_stop();
        const int64_t t = runs_backwards(d) ? lengths[n] - 1 - step : step;
        reference.step(x.data() + (batch_first ? n * steps + t : t * batch + n) * input_size, h, c);
        if (outputs.has(0)) {
          const int64_t row =
              batch_first ? (n * steps + t) * directions + d : (t * directions + d) * batch + n;
          std::ranges::copy(h, y.begin() + row * hidden);
        }
      }
      if (lengths[n] == 0) {
        std::ranges::fill(h, 0);
        std::ranges::fill(c, 0);
      }
    }
  }
  const std::array results{&y, &hiddens, &cells};
  for (std::size_t index = 0; index < results.size(); ++index) {
    if (outputs.has(index)) {
      store(*results[index], outputs[index].value);
    }
  }
}

double Recurrent::flops(const Arguments& inputs, const Arguments& /*outputs*/) const {
  const RecurrentSizes all = sizes(inputs);
  return 2 * static_cast<double>(all.steps * all.batch) *
         static_cast<double>(inputs[kInputWeight].size() + inputs[kStateWeight].size());
}

Family recurrent_operators() {
  return {
      {"GRU", 3, 6, 2, factory<Recurrent>},
      {"LSTM", 3, 8, 3, factory<Recurrent>},
      {"RNN", 3, 6, 2, factory<Recurrent>},
  };
}

}  // namespace lamina
