// The layers of state-space language models, which pass a state of fixed size from call to call:
// CausalConvWithState and LinearAttention.
#include <algorithm>
#include <array>
#include <cmath>

#include "base/watch.h"
#include "ops/checks.h"
#include "ops/family.h"

namespace lamina {
namespace {

/// No elements if the input is absent.
std::vector<double> doubles_if_present(const Arguments& inputs, std::size_t index) {
  return inputs.has(index) ? to_doubles(inputs[index].value) : std::vector<double>();
}

/// Inputs: data [B, C, L], weight [C, 1, K], bias [C] (optional), the samples before the data
/// [B, C, (K - 1) x dilation] (optional). Outputs: the result, and the samples for the next call.
class CausalConvWithState final : public Operator {
 public:
  explicit CausalConvWithState(const Node& node)
      : dilation_(within("dilation", node.attributes.get<int64_t>("dilation", 1), 1, kMaxElements)),
        swish_(choice(node.attributes, "activation", {"none", "silu", "swish"}) != 0) {}

  std::vector<TensorType> infer(const Arguments& inputs) const override {
    const Fact& x = inputs[0];
    const Fact& weight = inputs[1];
    expect_floating(x);
    expect_same_types(inputs);
    expect_rank(x, 3);
    expect_rank(weight, 3);
    const int64_t taps = std::max<int64_t>(weight.shape[2], 1);
    expect_exact_shape(weight, {x.shape[1], 1, taps});
    check_shape(std::array{taps - 1, dilation_});
    const Shape state = {x.shape[0], x.shape[1], (taps - 1) * dilation_};
    if (inputs.has(2)) {
      expect_exact_shape(inputs[2], {x.shape[1]});
    }
    if (inputs.has(3)) {
      expect_exact_shape(inputs[3], state);
    }
    return {{x.dtype, x.shape}, {x.dtype, state}};
  }

  void run(const Arguments& inputs, const Arguments& outputs) const override {
    const int64_t channels = inputs[0].shape[1];
    const int64_t length = inputs[0].shape[2];
    const int64_t taps = inputs[1].shape[2];
    const int64_t history = (taps - 1) * dilation_;
    const std::vector<double> x = to_doubles(inputs[0].value);
    const std::vector<double> past = doubles_if_present(inputs, 3);
    // Time counts from the first sample of the history.
    const auto sample = [&](int64_t row, int64_t time) {
      return time >= history ? x[row * length + time - history]
             : past.empty()  ? 0
                             : past[row * history + time];
    };
    if (outputs.has(0)) {
      const std::vector<double> weights = to_doubles(inputs[1].value);
      const std::vector<double> bias = doubles_if_present(inputs, 2);
      std::vector<double> y(x.size());
      for (int64_t i = 0; i < std::ssize(y); ++i) {
        note_work(taps);
        const int64_t row = i / length;
        const int64_t c = row % channels;
        double sum = bias.empty() ? 0 : bias[c];
        for (int64_t k = 0; k < taps; ++k) {
          sum += weights[c * taps + k] * sample(row, i % length + k * dilation_);
        }
        y[i] = swish_ ? sum / (1 + std::exp(-sum)) : sum;
      }
      store(y, outputs[0].value);
    }
    if (outputs.has(1)) {
      std::vector<double> present(outputs[1].size());
      for (int64_t i = 0; i < std::ssize(present); ++i) {
        present[i] = sample(i / history, length + i % history);
      }
      store(present, outputs[1].value);
    }
  }

  double flops(const Arguments& inputs, const Arguments& /*outputs*/) const override {
    return 2 * static_cast<double>(inputs[0].size()) * static_cast<double>(inputs[1].shape[2]);
  }

 private:
  int64_t dilation_;
  bool swish_;
};

/// Each head has a matrix S [key width, value width]. For each token in turn,
///     S = exp(decay) S;   S += k (beta (v - S'k))';   output = scale S'q,
/// where a rule without the gate has no decay, and one without the delta adds just k v'.
///
/// Inputs: queries, keys and values [B, T, heads x width], then optionally the first state
/// [B, heads, key width, value width], decay and beta. Outputs: the result, the last state, and the
/// state after each token.
class LinearAttention final : public Operator {
 public:
  explicit LinearAttention(const Node& node)
      : query_heads_(read_heads(node, "q_num_heads", 1)),
        key_heads_(read_heads(node, "kv_num_heads", 1)),
        value_heads_(node.attributes.has("v_num_heads") ? read_heads(node, "v_num_heads", 0) : 0),
        scale_(node.attributes.get<float>("scale", 0)) {
    if (query_heads_ % key_heads_ != 0 || value_heads_ % key_heads_ != 0 ||
        (value_heads_ > 0 && query_heads_ != key_heads_)) {
      fail<InvalidModel>(
          "either the queries or the values may have a multiple of the {} heads of the keys, but "
          "they have {} and {}",
          key_heads_, query_heads_, value_heads_ > 0 ? value_heads_ : key_heads_);
    }
    value_heads_ = std::max(value_heads_, key_heads_);
    const std::size_t rule =
        choice(node.attributes, "update_rule", {"gated_delta", "gated", "delta", "linear"});
    expect_input(node, 4, "decay", rule == 0 || rule == 1);
    expect_input(node, 5, "beta", rule == 0 || rule == 2);
  }

  std::vector<TensorType> infer(const Arguments& inputs) const override {
    const Fact& queries = inputs[0];
    expect_floating(queries);
    for (const std::size_t i : {0, 1, 2, 4, 5}) {
      if (inputs.has(i)) {
        expect_same_type(queries, inputs[i]);
        expect_rank(inputs[i], 3);
      }
    }
    const int64_t batch = queries.shape[0];
    const int64_t tokens = queries.shape[1];
    const int64_t key_width = head_width(queries, query_heads_);
    const int64_t value_width = head_width(inputs[2], value_heads_);
    expect_exact_shape(inputs[1], {batch, tokens, key_heads_ * key_width});
    expect_exact_shape(inputs[2], {batch, tokens, value_heads_ * value_width});
    const Shape state = {batch, value_heads_, key_width, value_width};
    check_shape(state);
    if (inputs.has(3)) {
      expect_floating(inputs[3]);
      expect_exact_shape(inputs[3], state);
    }
    if (inputs.has(4)) {
      const int64_t for_each_head = inputs[4].shape[2] == value_heads_ ? 1 : key_width;
      expect_exact_shape(inputs[4], {batch, tokens, value_heads_ * for_each_head});
    }
    if (inputs.has(5)) {
      expect_exact_shape(inputs[5], {batch, tokens, inputs[5].shape[2] == 1 ? 1 : value_heads_});
    }
    const DType state_type = inputs[inputs.has(3) ? 3 : 0].dtype;
    return {{queries.dtype, {batch, tokens, output_heads() * value_width}},
            {state_type, state},
            {state_type, {batch, tokens, value_heads_, key_width, value_width}}};
  }

  void run(const Arguments& inputs, const Arguments& outputs) const override {
    const int64_t batch = inputs[0].shape[0];
    const int64_t tokens = inputs[0].shape[1];
    const int64_t key_width = inputs[0].shape[2] / query_heads_;
    const int64_t value_width = inputs[2].shape[2] / value_heads_;
    const int64_t area = key_width * value_width;
    const int64_t readers = output_heads() / value_heads_;
    const double scale = scale_ != 0 ? scale_ : 1 / std::sqrt(static_cast<double>(key_width));
    const std::vector<double> queries = to_doubles(inputs[0].value);
    const std::vector<double> keys = to_doubles(inputs[1].value);
    const std::vector<double> decay = doubles_if_present(inputs, 4);
    const std::vector<double> beta = doubles_if_present(inputs, 5);
    std::vector<double> values = to_doubles(inputs[2].value);
    std::vector<double> states = doubles_if_present(inputs, 3);
    states.resize(batch * value_heads_ * area);

    std::vector<double> y(values.size() * readers);
    std::vector<double> trail(outputs.has(2) ? outputs[2].size() : 0);
    // Each i is one head of one token.
    for (int64_t i = 0; i < batch * tokens * value_heads_; ++i) {
      check_stop();
      const int64_t token = i / value_heads_;
      const Memory memory{&states[(token / tokens * value_heads_ + i % value_heads_) * area],
                          key_width, value_width};
      const double* key = &keys[i / (value_heads_ / key_heads_) * key_width];
      double* value = &values[i * value_width];
      if (!decay.empty()) {
        const int64_t step = inputs[4].shape[2] == value_heads_ ? 0 : 1;
        memory.fade(&decay[step == 0 ? i : i * key_width], step);
      }
      if (!beta.empty()) {
        const double rate = beta[inputs[5].shape[2] == 1 ? token : i];
        memory.add_recalled(key, -1, value);
        std::for_each_n(value, value_width, [=](double& error) { error *= rate; });
      }
      memory.write(key, value);
      for (int64_t o = i * readers; o < (i + 1) * readers; ++o) {
        const int64_t query = o / (output_heads() / query_heads_);
        memory.add_recalled(&queries[query * key_width], scale, &y[o * value_width]);
      }
      if (!trail.empty()) {
        std::copy_n(memory.cells, area, &trail[i * area]);
      }
    }
    const std::array results = {&y, &states, &trail};
    for (std::size_t i = 0; i < results.size(); ++i) {
      if (outputs.has(i)) {
        store(*results[i], outputs[i].value);
      }
    }
  }

  double flops(const Arguments& inputs, const Arguments& /*outputs*/) const override {
    const int64_t key_width = inputs[0].shape[2] / query_heads_;
    const int64_t products = 1 + output_heads() / value_heads_ + (inputs.has(5) ? 1 : 0);
    return 2 * static_cast<double>(inputs[2].size()) * static_cast<double>(key_width * products);
  }

 private:
  /// One head's S.
  struct Memory {
    void fade(const double* decay, int64_t step) const {
      for (int64_t i = 0; i < rows; ++i) {
        const double factor = std::exp(decay[i * step]);
        std::for_each_n(cells + i * columns, columns, [=](double& cell) { cell *= factor; });
      }
    }

    void write(const double* key, const double* value) const {
      for (int64_t i = 0; i < rows; ++i) {
        for (int64_t j = 0; j < columns; ++j) {
          cells[i * columns + j] += key[i] * value[j];
        }
      }
    }

    void add_recalled(const double* key, double factor, double* sum) const {
      for (int64_t i = 0; i < rows; ++i) {
        for (int64_t j = 0; j < columns; ++j) {
          sum[j] += factor * key[i] * cells[i * columns + j];
        }
      }
    }

    double* cells;
    int64_t rows;
    int64_t columns;
  };

  static int64_t read_heads(const Node& node, std::string_view name, int64_t least) {
    return within(name, node.attributes.get<int64_t>(name), least, 1 << 20);
  }

  static void expect_input(const Node& node, std::size_t index, std::string_view name,
                           bool needed) {
    if (needed != (node.input(index) != kNoValue)) {
      fail<InvalidModel>("its update rule {} {}", needed ? "needs" : "takes no", name);
    }
  }

  static int64_t head_width(const Fact& fact, int64_t heads) {
    if (fact.shape[2] == 0 || fact.shape[2] % heads != 0) {
      fail<InvalidInput>("the last axis of {} does not divide into {} heads", fact.label(), heads);
    }
    return fact.shape[2] / heads;
  }

  int64_t output_heads() const { return std::max(query_heads_, value_heads_); }

  int64_t query_heads_;
  int64_t key_heads_;
  int64_t value_heads_;
  float scale_;
};

}  // namespace

Family state_space_operators() {
  return {
      {"CausalConvWithState", 2, 4, 2, factory<CausalConvWithState>},
      {"LinearAttention", 3, 6, 3, factory<LinearAttention>},
  };
}

}  // namespace lamina
