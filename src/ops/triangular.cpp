// Operators in which an element depends on what lies to one side of it: CumSum and Trilu.
#include "ops/checks.h"
#include "ops/family.h"
#include "ops/movement.h"
#include "ops/numbers.h"

namespace lamina {
namespace {

/// Inputs: data, axis.
class CumSum final : public Operator {
 public:
  explicit CumSum(const Node& node)
      : exclusive_(flag(node.attributes, "exclusive")),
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
        Number sum = 0;
        for (int64_t i = 0; i < lanes.length; ++i) {
          Number& value = x[lanes.at(lane, reverse_ ? lanes.length - 1 - i : i)];
          const Number before = sum;
          sum = math.add(sum, value);
          value = exclusive_ ? before : sum;
        }
      }
      store(x, outputs[0].value);
    });
  }

  double flops(const Arguments& inputs, const Arguments& /*outputs*/) const override {
    return static_cast<double>(inputs[0].size());
  }

 private:
  bool exclusive_;
  bool reverse_;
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
    const int64_t limit = inputs.has(1) ? integer_scalar(inputs[1]) : 0;
    fill(outputs[0].value);
    for (int64_t i = 0; i < x.size(); ++i) {
      const int64_t diagonal = i % columns - i / columns % rows;
      if (upper_ ? diagonal >= limit : diagonal <= limit) {
        copy_elements(x, i, outputs[0].value, i);
      }
    }
  }

 private:
  bool upper_;
};

}  // namespace

Family triangular_operators() {
  return {
      {"CumSum", 2, 2, 1, factory<CumSum>},
      {"Trilu", 1, 2, 1, factory<Trilu>},
  };
}

}  // namespace lamina
