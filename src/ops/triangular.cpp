// Operators in which an element depends on what lies to one side of it: the cumulative ones, and
// Trilu.
#include <algorithm>
#include <cmath>

#include "ops/checks.h"
#include "ops/family.h"
#include "ops/movement.h"
#include "ops/numbers.h"

namespace lamina {
namespace {

/// CumSum and CumProd. Inputs: data, axis.
class Cumulative final : public Operator {
 public:
  explicit Cumulative(const Node& node)
      : product_(node.type == "CumProd"),
        exclusive_(flag(node.attributes, "exclusive")),
        reverse_(flag(node.attributes, "reverse")) {}

  Need need(std::size_t input) const override { return data_then_parameters(input); }

  std::vector<TensorType> infer(const Arguments& inputs) const override {
    expect_number(inputs[0]);
    resolve_axis(integer_scalar(inputs[1]), inputs[0]);
    return one_output(inputs[0].dtype, inputs[0].shape);
  }

  void run(const Arguments& inputs, const Arguments& outputs) const override {
    const Lanes lanes(inputs[0].shape, resolve_axis(integer_scalar(inputs[1]), inputs[0]));
    with_arithmetic(inputs[0].dtype, [&]<class Math>(const Math& math) {
      using Number = typename Math::Number;
      std::vector<Number> x = elements_of<Number>(inputs[0].value);
      for (int64_t lane = 0; lane < lanes.count(); ++lane) {
        Number total = product_ ? 1 : 0;
        for (int64_t i = 0; i < lanes.length; ++i) {
          Number& value = x[lanes.at(lane, reverse_ ? lanes.length - 1 - i : i)];
          const Number before = total;
          total = product_ ? math.multiply(total, value) : math.add(total, value);
          value = exclusive_ ? before : total;
        }
      }
      store(x, outputs[0].value);
    });
  }

  double flops(const Arguments& inputs, const Arguments& /*outputs*/) const override {
    return static_cast<double>(inputs[0].size());
  }

 private:
  bool product_;
  bool exclusive_;
  bool reverse_;
};

class LogCumSumExp final : public Operator {
 public:
  explicit LogCumSumExp(const Node& node) : axis_(node.attributes.get<int64_t>("axis", 0)) {}

  std::vector<TensorType> infer(const Arguments& inputs) const override {
    expect_floating(inputs[0]);
    resolve_axis(axis_, inputs[0]);
    return one_output(inputs[0].dtype, inputs[0].shape);
  }

  void run(const Arguments& inputs, const Arguments& outputs) const override {
    const Lanes lanes(inputs[0].shape, resolve_axis(axis_, inputs[0]));
    std::vector<double> x = to_doubles(inputs[0].value);
    for (int64_t lane = 0; lane < lanes.count(); ++lane) {
      for (int64_t i = 1; i < lanes.length; ++i) {
        const double before = x[lanes.at(lane, i - 1)];
        double& value = x[lanes.at(lane, i)];
        const double larger = Reals::maximum(before, value);
        const double rest = std::log1p(std::exp(-std::abs(before - value)));
        value = std::isfinite(larger) ? larger + rest : larger;
      }
    }
    store(x, outputs[0].value);
  }

  double flops(const Arguments& inputs, const Arguments& /*outputs*/) const override {
    return 4 * static_cast<double>(inputs[0].size());
  }

 private:
  int64_t axis_;
};

/// Inputs: matrices, the diagonal at which the kept triangle begins (optional).
class Trilu final : public Operator {
 public:
  explicit Trilu(const Node& node) : upper_(flag(node.attributes, "upper", true)) {}

  std::vector<TensorType> infer(const Arguments& inputs) const override {
    expect_least_rank(inputs[0], 2);
    if (inputs.has(1)) {
      expect_indices(inputs[1]);
      expect_one_element(inputs[1]);
    }
    return one_output(inputs[0].dtype, inputs[0].shape);
  }

  void run(const Arguments& inputs, const Arguments& outputs) const override {
    const Tensor& x = inputs[0].value;
    const int64_t rows = x.shape()[x.shape().size() - 2];
    const int64_t columns = x.shape().back();
    const int64_t limit = std::clamp(inputs.has(1) ? integer_scalar(inputs[1]) : 0, -rows, columns);
    fill(outputs[0].value);
    for (int64_t row = 0; row < x.size() / columns; ++row) {
      const int64_t edge = std::clamp<int64_t>(row % rows + limit + (upper_ ? 0 : 1), 0, columns);
      const int64_t first = row * columns + (upper_ ? edge : 0);
      copy_elements(x, first, outputs[0].value, first, upper_ ? columns - edge : edge);
    }
  }

 private:
  bool upper_;
};

}  // namespace

Family triangular_operators() {
  return {
      {"CumProd", 2, 2, 1, factory<Cumulative>},
      {"CumSum", 2, 2, 1, factory<Cumulative>},
      {"LogCumSumExp", 1, 1, 1, factory<LogCumSumExp>},
      {"Trilu", 1, 2, 1, factory<Trilu>},
  };
}

}  // namespace lamina
