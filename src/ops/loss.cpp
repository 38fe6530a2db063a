// NegativeLogLikelihoodLoss and SoftmaxCrossEntropyLoss.
#include <cmath>
#include <numeric>
#include <optional>

#include "ops/checks.h"
#include "ops/family.h"
#include "ops/movement.h"

namespace lamina {
namespace {

/// Inputs: scores [N, C, ...], the true classes [N, ...], a weight for each class (optional).
/// With a softmax, the second output is its logarithm.
class ClassLoss final : public Operator {
 public:
  explicit ClassLoss(const Node& node)
      : total_(static_cast<Total>(choice(node.attributes, "reduction", {"mean", "sum", "none"}))),
        ignored_(optional_integer(node.attributes, "ignore_index")),
        softmax_(node.type == "SoftmaxCrossEntropyLoss") {}

  std::vector<TensorType> infer(const Arguments& inputs) const override {
    const Fact& x = inputs[0];
    expect_floating(x);
    expect_least_rank(x, 2);
    expect_indices(inputs[1]);
    Shape samples = x.shape;
    samples.erase(samples.begin() + 1);
    expect_exact_shape(inputs[1], samples);
    if (inputs.has(2)) {
      expect_same_type(x, inputs[2]);
      expect_exact_shape(inputs[2], {x.shape[1]});
    }
    return {{x.dtype, total_ == Total::none ? samples : Shape()}, {x.dtype, x.shape}};
  }

  void run(const Arguments& inputs, const Arguments& outputs) const override {
    const Lanes lanes(inputs[0].shape, 1);
    std::vector<double> x = to_doubles(inputs[0].value);
    if (softmax_) {
      log_softmax(lanes, x);
    }
    if (outputs.has(1)) {
      store(x, outputs[1].value);
    }
    if (!outputs.has(0)) {
      return;
    }
    const std::vector<int64_t> classes = to_integers(inputs[1].value);
    const std::vector<double> weights =
        inputs.has(2) ? to_doubles(inputs[2].value) : std::vector<double>();
    std::vector<double> losses(classes.size());
    double all_weights = 0;
    for (int64_t lane = 0; lane < lanes.count(); ++lane) {
      const int64_t c = classes[lane];
      if (c == ignored_) {
        continue;
      }
      if (c < 0 || c >= lanes.length) {
        fail<InvalidInput>("the class {} is outside axis 1 of {}", c, inputs[0].label());
      }
      const double weight = weights.empty() ? 1 : weights[c];
      losses[lane] = -x[lanes.at(lane, c)] * weight;
      all_weights += weight;
    }
    if (total_ != Total::none) {
      const double sum = std::accumulate(losses.begin(), losses.end(), 0.0);
      losses.assign(1, total_ == Total::mean ? sum / all_weights : sum);
    }
    store(losses, outputs[0].value);
  }

  double flops(const Arguments& inputs, const Arguments& /*outputs*/) const override {
    return 2 * static_cast<double>(inputs[1].size() + (softmax_ ? 2 * inputs[0].size() : 0));
  }

 private:
  enum class Total { mean, sum, none };

  static void log_softmax(const Lanes& lanes, std::span<double> x) {
    for (int64_t lane = 0; !x.empty() && lane < lanes.count(); ++lane) {
      int64_t top = 0;
      for (int64_t c = 1; c < lanes.length; ++c) {
        top = x[lanes.at(lane, c)] > x[lanes.at(lane, top)] ? c : top;
      }
      const double largest = x[lanes.at(lane, top)];
      // Leaving the largest term's one out of the sum keeps a tiny loss from rounding to zero.
      double rest = 0;
      for (int64_t c = 0; c < lanes.length; ++c) {
        double& value = x[lanes.at(lane, c)];
        value -= largest;
        rest += c == top ? value : std::exp(value);
      }
      const double logarithm = std::log1p(rest);
      for (int64_t c = 0; c < lanes.length; ++c) {
        x[lanes.at(lane, c)] -= logarithm;
      }
    }
  }

  Total total_;
  std::optional<int64_t> ignored_;
  bool softmax_;
};

}  // namespace

Family loss_operators() {
  return {
      {"NegativeLogLikelihoodLoss", 2, 3, 1, factory<ClassLoss>},
      {"SoftmaxCrossEntropyLoss", 2, 3, 2, factory<ClassLoss>},
  };
}

}  // namespace lamina
