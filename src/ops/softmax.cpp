// Normalisations along one axis that need no parameters: Softmax and its kin, LpNormalization, LRN.
#include <algorithm>
#include <cmath>

#include "base/watch.h"
#include "ops/checks.h"
#include "ops/family.h"
#include "ops/movement.h"
#include "ops/normalization.h"

namespace lamina {
namespace {

Lanes lanes_of(const Softmax& softmax, const Fact& x) {
  const int64_t first = resolve_axis(softmax.axis, x);
  return {x.shape, first, softmax.to_last_axis ? x.rank() : first + 1};
}

int64_t first_maximum(const std::vector<double>& x, const Lanes& lanes, int64_t lane) {
  int64_t best = lanes.at(lane, 0);
  for (int64_t i = 1; i < lanes.length; ++i) {
    best = x[lanes.at(lane, i)] > x[best] ? lanes.at(lane, i) : best;
  }
  return best;
}

/// The standard defines Softmax as a function of other operators, in which the exponentials and
/// their sum have the type of the data. In float16, ONNX's tests can tell.
void softmax_in_halves(std::vector<double>& x, const Lanes& lanes) {
  const Tensor cell(DType::float16, {});
  const auto rounded = [&](double value) {
    store(std::span(&value, 1), cell);
    const double half = to_doubles(cell)[0];
    return std::isinf(half) ? value : half;
  };
  for (int64_t lane = 0; lane < lanes.count(); ++lane) {
    const double largest = x[first_maximum(x, lanes, lane)];
    double sum = 0;
    for (int64_t i = 0; i < lanes.length; ++i) {
      double& value = x[lanes.at(lane, i)];
      value = rounded(std::exp(value - largest));
      sum += value;
    }
    sum = rounded(sum);
    for (int64_t i = 0; i < lanes.length; ++i) {
      x[lanes.at(lane, i)] /= sum;
    }
  }
}

/// One at the first maximum, and zero elsewhere.
class Hardmax final : public Operator {
 public:
  explicit Hardmax(const Node& node) : soft_(node) {}

  std::vector<TensorType> infer(const Arguments& inputs) const override {
    return soft_.infer(inputs);
  }

  void run(const Arguments& inputs, const Arguments& outputs) const override {
    const Lanes lanes = lanes_of(soft_, inputs[0]);
    const std::vector<double> x = to_doubles(inputs[0].value);
    std::vector<double> y(x.size());
    for (int64_t lane = 0; lane < lanes.count(); ++lane) {
      y[first_maximum(x, lanes, lane)] = 1;
    }
    store(y, outputs[0].value);
  }

 private:
  Softmax soft_;
};

class LpNormalization final : public Operator {
 public:
  explicit LpNormalization(const Node& node)
      : axis_(node.attributes.get<int64_t>("axis", -1)),
        p_(within("p", node.attributes.get<int64_t>("p", 2), 1, 2)) {}

  std::vector<TensorType> infer(const Arguments& inputs) const override {
    expect_floating(inputs[0]);
    resolve_axis(axis_, inputs[0]);
    return one_output(inputs[0].dtype, inputs[0].shape);
  }

  void run(const Arguments& inputs, const Arguments& outputs) const override {
    const Lanes lanes(inputs[0].shape, resolve_axis(axis_, inputs[0]));
    std::vector<double> x = to_doubles(inputs[0].value);
    for (int64_t lane = 0; lane < lanes.count(); ++lane) {
      double sum = 0;
      for (int64_t i = 0; i < lanes.length; ++i) {
        const double value = x[lanes.at(lane, i)];
        sum += p_ == 1 ? std::abs(value) : value * value;
      }
      const double norm = p_ == 1 ? sum : std::sqrt(sum);
      for (int64_t i = 0; i < lanes.length; ++i) {
        double& value = x[lanes.at(lane, i)];
        value = norm == 0 ? 0 : value / norm;
      }
    }
    store(x, outputs[0].value);
  }

  double flops(const Arguments& inputs, const Arguments& /*outputs*/) const override {
    return 3 * static_cast<double>(inputs[0].size());
  }

 private:
  int64_t axis_;
  int64_t p_;
};

/// x / (bias + alpha mean(x^2))^beta, with the mean over `size` neighbouring channels.
class LocalResponseNormalization final : public Operator {
 public:
  explicit LocalResponseNormalization(const Node& node)
      : size_(within("size", node.attributes.get<int64_t>("size"), 1, kMaxElements)),
        alpha_(node.attributes.get<float>("alpha", 1e-4F)),
        beta_(node.attributes.get<float>("beta", 0.75F)),
        bias_(node.attributes.get<float>("bias", 1)) {}

  std::vector<TensorType> infer(const Arguments& inputs) const override {
    expect_floating(inputs[0]);
    expect_least_rank(inputs[0], 2);
    return one_output(inputs[0].dtype, inputs[0].shape);
  }

  void run(const Arguments& inputs, const Arguments& outputs) const override {
    const Lanes lanes(inputs[0].shape, 1);
    const std::vector<double> x = to_doubles(inputs[0].value);
    std::vector<double> y(x.size());
    for (int64_t lane = 0; lane < lanes.count(); ++lane) {
      for (int64_t c = 0; c < lanes.length; ++c) {
        const int64_t last = std::min(c + size_ / 2, lanes.length - 1);
        note_work(std::min(size_, lanes.length));
        double squares = 0;
        for (int64_t i = std::max<int64_t>(c - (size_ - 1) / 2, 0); i <= last; ++i) {
          squares += x[lanes.at(lane, i)] * x[lanes.at(lane, i)];
        }
        const double base = bias_ + alpha_ * squares / static_cast<double>(size_);
        y[lanes.at(lane, c)] = x[lanes.at(lane, c)] / std::pow(base, beta_);
      }
    }
    store(y, outputs[0].value);
  }

  double flops(const Arguments& inputs, const Arguments& /*outputs*/) const override {
    return static_cast<double>(2 * size_ + 4) * static_cast<double>(inputs[0].size());
  }

 private:
  int64_t size_;
  double alpha_;
  double beta_;
  double bias_;
};

}  // namespace

Softmax::Softmax(const Node& node)
    : to_last_axis(flag(node.attributes, "to_last_axis")), logarithm(node.type == "LogSoftmax") {
  axis = node.attributes.get<int64_t>("axis", to_last_axis ? 1 : -1);
}

std::vector<bool> Softmax::summed_axes(const Arguments& inputs) const {
  const int64_t first = resolve_axis(axis, inputs[0]);
  std::vector<bool> summed(inputs[0].shape.size());
  std::fill(summed.begin() + first, to_last_axis ? summed.end() : summed.begin() + first + 1, true);
  return summed;
}

std::vector<TensorType> Softmax::infer(const Arguments& inputs) const {
  expect_floating(inputs[0]);
  resolve_axis(axis, inputs[0]);
  return one_output(inputs[0].dtype, inputs[0].shape);
}

void Softmax::run(const Arguments& inputs, const Arguments& outputs) const {
  const Lanes lanes = lanes_of(*this, inputs[0]);
  std::vector<double> x = to_doubles(inputs[0].value);
  if (inputs[0].dtype == DType::float16 && !logarithm) {
    softmax_in_halves(x, lanes);
    store(x, outputs[0].value);
    return;
  }
  for (int64_t lane = 0; lane < lanes.count(); ++lane) {
    const int64_t best = first_maximum(x, lanes, lane);
    const double largest = x[best];
    // The sum less the largest element's one, beside which the rest could be lost in rounding.
    double rest = 0;
    for (int64_t i = 0; i < lanes.length; ++i) {
      const double shifted = x[lanes.at(lane, i)] - largest;
      rest += lanes.at(lane, i) == best ? std::expm1(shifted) : std::exp(shifted);
    }
    for (int64_t i = 0; i < lanes.length; ++i) {
      double& value = x[lanes.at(lane, i)];
      value =
          logarithm ? value - largest - std::log1p(rest) : std::exp(value - largest) / (1 + rest);
    }
  }
  store(x, outputs[0].value);
}

double Softmax::flops(const Arguments& inputs, const Arguments& /*outputs*/) const {
  return 5 * static_cast<double>(inputs[0].size());
}

Family softmax_operators() {
  return {
      {"Hardmax", 1, 1, 1, factory<Hardmax>},
      {"LRN", 1, 1, 1, factory<LocalResponseNormalization>},
      {"LogSoftmax", 1, 1, 1, factory<Softmax>},
      {"LpNormalization", 1, 1, 1, factory<LpNormalization>},
      {"Softmax", 1, 1, 1, factory<Softmax>},
  };
}

}  // namespace lamina
