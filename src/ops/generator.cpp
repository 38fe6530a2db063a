// Operators that make a tensor from sizes or indices alone.
#include <algorithm>
#include <array>
#include <cmath>

#include "ops/checks.h"
#include "ops/family.h"
#include "ops/movement.h"
#include "ops/numbers.h"

namespace lamina {
namespace {

class ShapeOf final : public Operator {
 public:
  explicit ShapeOf(const Node& node)
      : start_(node.attributes.get<int64_t>("start", 0)),
        end_(node.attributes.get<int64_t>("end", kMaxRank)) {}

  Need need(std::size_t /*input*/) const override { return Need::shape; }

  std::vector<TensorType> infer(const Arguments& inputs) const override {
    return one_output(DType::int64, {std::ssize(sizes(inputs[0]))});
  }

  void run(const Arguments& inputs, const Arguments& outputs) const override {
    store(sizes(inputs[0]), outputs[0].value);
  }

 private:
  Sizes sizes(const Fact& x) const {
    const auto limited = [&](int64_t axis) {
      return std::clamp<int64_t>(axis < 0 ? axis + x.rank() : axis, 0, x.rank());
    };
    const int64_t first = limited(start_);
    return Sizes(x.shape).subspan(first, std::max(limited(end_), first) - first);
  }

  int64_t start_;
  int64_t end_;
};

class SizeOf final : public Operator {
 public:
  Need need(std::size_t /*input*/) const override { return Need::shape; }

  std::vector<TensorType> infer(const Arguments& /*inputs*/) const override {
    return one_output(DType::int64, {});
  }

  void run(const Arguments& inputs, const Arguments& outputs) const override {
    *outputs[0].value.data<int64_t>() = inputs[0].size();
  }
};

class ConstantOfShape final : public Operator {
 public:
  explicit ConstantOfShape(const Node& node)
      : value_(node.attributes.get<Tensor>("value", make_tensor<float>({1}, {0}))) {
    if (value_.size() != 1) {
      fail<InvalidModel>("the attribute \"value\" must have one element, not {}", value_.size());
    }
  }

  Need need(std::size_t /*input*/) const override { return Need::elements_for_shape; }

  std::vector<TensorType> infer(const Arguments& inputs) const override {
    return one_output(value_.dtype(), integer_list(inputs[0]));
  }

  void run(const Arguments& /*inputs*/, const Arguments& outputs) const override {
    fill(outputs[0].value, value_);
  }

 private:
  Tensor value_;
};

/// Inputs: start, limit, step.
class Range final : public Operator {
 public:
  Need need(std::size_t /*input*/) const override { return Need::elements_for_shape; }

  std::vector<TensorType> infer(const Arguments& inputs) const override {
    expect_number(inputs[0]);
    expect_same_types(inputs);
    for (std::size_t i = 0; i < 3; ++i) {
      expect_one_element(inputs[i]);
    }
    if (to_doubles(inputs[2].value)[0] == 0) {
      fail<InvalidInput>("the step \"{}\" cannot be zero", inputs[2].name);
    }
    const double count =
        is_floating(inputs[0].dtype) ? count_reals(inputs) : count_integers(inputs);
    if (!(count <= kMaxElements)) {
      throw InvalidInput("the range has no end within the limit of 2^40 elements");
    }
    return one_output(inputs[0].dtype, {static_cast<int64_t>(std::max(count, 0.0))});
  }

  void run(const Arguments& inputs, const Arguments& outputs) const override {
    with_arithmetic(inputs[0].dtype, [&]<class Math>(const Math& math) {
      using Number = typename Math::Number;
      const Number start = elements_of<Number>(inputs[0].value)[0];
      const Number step = elements_of<Number>(inputs[2].value)[0];
      std::vector<Number> y(outputs[0].size());
      for (std::size_t i = 0; i < y.size(); ++i) {
        y[i] = math.add(start, math.multiply(static_cast<Number>(i), step));
      }
      store(y, outputs[0].value);
    });
  }

 private:
  static double count_reals(const Arguments& inputs) {
    const auto value = [&](std::size_t i) { return to_doubles(inputs[i].value)[0]; };
    return std::ceil((value(1) - value(0)) / value(2));
  }

  static double count_integers(const Arguments& inputs) {
    const Integers integers(inputs[0].dtype);
    int64_t low = to_integers(inputs[0].value)[0];
    int64_t high = to_integers(inputs[1].value)[0];
    const int64_t step = to_integers(inputs[2].value)[0];
    if (integers.less(step, 0)) {
      std::swap(low, high);
    }
    if (!integers.less(low, high)) {
      return 0;
    }
    const std::uint64_t distance = Integers::subtract(high, low);
    const std::uint64_t count =
        (distance - 1) / static_cast<std::uint64_t>(integers.absolute(step)) + 1;
    return static_cast<double>(count);
  }
};

/// Ones on a diagonal, in the shape of a matrix.
class EyeLike final : public Operator {
 public:
  explicit EyeLike(const Node& node)
      : dtype_(element_type(node.attributes, "dtype", DType::undefined)),
        diagonal_(std::clamp(node.attributes.get<int64_t>("k", 0), -kMaxElements, kMaxElements)) {}

  Need need(std::size_t /*input*/) const override { return Need::shape; }

  std::vector<TensorType> infer(const Arguments& inputs) const override {
    expect_rank(inputs[0], 2);
    return one_output(dtype_ == DType::undefined ? inputs[0].dtype : dtype_, inputs[0].shape);
  }

  void run(const Arguments& /*inputs*/, const Arguments& outputs) const override {
    const Tensor& y = outputs[0].value;
    const int64_t columns = y.shape()[1];
    const Tensor one(y.dtype(), {});
    store(std::array{1.0}, one);
    fill(y);
    const int64_t end = std::min(y.shape()[0], columns - diagonal_);
    for (int64_t row = std::max<int64_t>(-diagonal_, 0); row < end; ++row) {
      copy_elements(one, 0, y, row * columns + row + diagonal_);
    }
  }

 private:
  DType dtype_;
  int64_t diagonal_;
};

/// Inputs: indices, the size of the new axis, the values for off and on. An index outside the axis
/// leaves all off.
class OneHot final : public Operator {
 public:
  explicit OneHot(const Node& node) : axis_(node.attributes.get<int64_t>("axis", -1)) {}

  Need need(std::size_t input) const override {
    return input == 1 ? Need::elements_for_shape : Need::elements;
  }

  std::vector<TensorType> infer(const Arguments& inputs) const override {
    expect_number(inputs[0]);
    expect_number(inputs[1]);
    expect_one_element(inputs[1]);
    expect_exact_shape(inputs[2], {2});
    Shape shape = inputs[0].shape;
    shape.insert(shape.begin() + new_axis(inputs[0]), to_integers(inputs[1].value)[0]);
    return one_output(inputs[2].dtype, std::move(shape));
  }

  void run(const Arguments& inputs, const Arguments& outputs) const override {
    const Tensor& y = outputs[0].value;
    const Lanes lanes(y.shape(), new_axis(inputs[0]));
    // Every index that is within the axis is exact as a double.
    const std::vector<double> indices = to_doubles(inputs[0].value);
    const auto depth = static_cast<double>(lanes.length);
    fill(y, inputs[2].value);
    for (int64_t lane = 0; lane < lanes.count(); ++lane) {
      if (const double index = std::trunc(indices[lane]); index >= -depth && index < depth) {
        const auto place = static_cast<int64_t>(index < 0 ? index + depth : index);
        copy_elements(inputs[2].value, 1, y, lanes.at(lane, place));
      }
    }
  }

 private:
  int64_t new_axis(const Fact& indices) const {
    return resolve_axes(std::array{axis_}, indices.rank() + 1)[0];
  }

  int64_t axis_;
};

}  // namespace

Family generator_operators() {
  return {
      {"ConstantOfShape", 1, 1, 1, factory<ConstantOfShape>},
      {"EyeLike", 1, 1, 1, factory<EyeLike>},
      {"OneHot", 3, 3, 1, factory<OneHot>},
      {"Range", 3, 3, 1, factory<Range>},
      {"Shape", 1, 1, 1, factory<ShapeOf>},
      {"Size", 1, 1, 1, factory<SizeOf>},
  };
}

}  // namespace lamina
