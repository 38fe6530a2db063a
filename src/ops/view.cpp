#include "ops/view.h"

#include <algorithm>
#include <numeric>

#include "base/strided.h"
#include "ops/checks.h"
#include "ops/family.h"
#include "ops/movement.h"

namespace lamina {
namespace {

class Transpose final : public ViewOperator {
 public:
  explicit Transpose(const Node& node) : order_(node.attributes.get<Shape>("perm", {})) {}

  std::vector<TensorType> infer(const Arguments& inputs) const override {
    const Fact& x = inputs[0];
    if (!order_.empty() && order_.size() != x.shape.size()) {
      fail<InvalidInput>("the attribute \"perm\" is {}, but must name each axis of {}",
                         to_string(order_), x.label());
    }
    return one_output(x.dtype, reorder(x.shape));
  }

  std::optional<View> view(const Arguments& /*inputs*/, Sizes strides, std::size_t /*output*/,
                           Sizes /*shape*/) const override {
    return View{0, reorder(strides)};
  }

 private:
  Shape reorder(Sizes values) const {
    if (order_.empty()) {
      return {values.rbegin(), values.rend()};
    }
    Shape result = resolve_axes(order_, std::ssize(values));
    for (int64_t& entry : result) {
      entry = values[entry];
    }
    return result;
  }

  std::vector<int64_t> order_;
};

/// Inputs: data, starts, ends, axes (optional), steps (optional).
class Slice final : public ViewOperator {
 public:
  Need need(std::size_t input) const override { return data_then_parameters(input); }

  std::vector<TensorType> infer(const Arguments& inputs) const override {
    Shape shape;
    for (const Range& range : ranges(inputs)) {
      shape.push_back(range.count);
    }
    return one_output(inputs[0].dtype, std::move(shape));
  }

  std::optional<View> view(const Arguments& inputs, Sizes strides, std::size_t /*output*/,
                           Sizes /*shape*/) const override {
    View result;
    for (const Range& range : ranges(inputs)) {
      const int64_t stride = strides[result.strides.size()];
      result.offset += range.start * stride;
      result.strides.push_back(range.step * stride);
    }
    return result;
  }

 private:
  struct Range {
    int64_t start;
    int64_t step;
    int64_t count;
  };

  static Range range_of(int64_t size, int64_t start, int64_t end, int64_t step) {
    if (step == 0) {
      throw InvalidInput("a step cannot be zero");
    }
    if (size == 0) {
      return {0, 1, 0};
    }
    step = std::clamp(step, -size, size);
    const int64_t highest = step > 0 ? size : size - 1;
    start = std::clamp<int64_t>(start < 0 ? start + size : start, 0, highest);
    end = std::clamp<int64_t>(end < 0 ? end + size : end, step > 0 ? 0 : -1, highest);
    const int64_t distance = std::max<int64_t>(step > 0 ? end - start : start - end, 0);
    return {start, step, divide_up(distance, std::abs(step))};
  }

  /// One for each axis of the data.
  static std::vector<Range> ranges(const Arguments& inputs) {
    const Fact& x = inputs[0];
    const std::vector<int64_t> starts = integer_list(inputs[1]);
    const std::vector<int64_t> ends = integer_list(inputs[2]);
    std::vector<int64_t> axes(starts.size());
    std::iota(axes.begin(), axes.end(), 0);
    axes = resolve_axes(inputs.has(3) ? integer_list(inputs[3]) : axes, x.rank());
    const Shape steps = inputs.has(4) ? integer_list(inputs[4]) : Shape(starts.size(), 1);
    if (ends.size() != starts.size() || axes.size() != starts.size() ||
        steps.size() != starts.size()) {
      fail<InvalidInput>("the starts {}, ends {}, axes {} and steps {} must be equally long",
                         to_string(starts), to_string(ends), to_string(axes), to_string(steps));
    }
    std::vector<Range> result;
    result.reserve(x.shape.size());
    for (const int64_t size : x.shape) {
      result.push_back({0, 1, size});
    }
    for (std::size_t i = 0; i < axes.size(); ++i) {
      result[axes[i]] = range_of(x.shape[axes[i]], starts[i], ends[i], steps[i]);
    }
    return result;
  }
};

/// Inputs: data, the size of each part (optional).
class Split final : public ViewOperator {
 public:
  explicit Split(const Node& node)
      : axis_(node.attributes.get<int64_t>("axis", 0)), parts_(std::ssize(node.outputs)) {
    const auto stated = node.attributes.get<int64_t>("num_outputs", parts_);
    if (stated != parts_) {
      fail<InvalidModel>("the attribute \"num_outputs\" is {}, but it has {} outputs", stated,
                         parts_);
    }
  }

  Need need(std::size_t input) const override { return data_then_parameters(input); }

  std::vector<TensorType> infer(const Arguments& inputs) const override {
    const Fact& x = inputs[0];
    std::vector<TensorType> types;
    for (const int64_t size : sizes(inputs)) {
      types.push_back({x.dtype, x.shape});
      types.back().shape[resolve_axis(axis_, x)] = size;
    }
    return types;
  }

  std::optional<View> view(const Arguments& inputs, Sizes strides, std::size_t output,
                           Sizes /*shape*/) const override {
    const Shape parts = sizes(inputs);
    const int64_t start = std::accumulate(parts.begin(), parts.begin() + output, int64_t{0});
    return View{start * strides[resolve_axis(axis_, inputs[0])], {strides.begin(), strides.end()}};
  }

 private:
  Shape sizes(const Arguments& inputs) const {
    const int64_t axis = resolve_axis(axis_, inputs[0]);
    int64_t rest = inputs[0].shape[axis];
    Shape parts = inputs.has(1) ? integer_list(inputs[1]) : Shape();
    if (parts.empty()) {
      const int64_t full = divide_up(rest, parts_);
      for (int64_t i = 0; i < parts_; ++i) {
        parts.push_back(std::clamp<int64_t>(rest - i * full, 0, full));
      }
    }
    for (const int64_t size : parts) {
      rest = size < 0 || size > rest ? -1 : rest - size;
    }
    if (rest != 0 || std::ssize(parts) != parts_) {
      fail<InvalidInput>("the sizes {} do not split axis {} of {} into {} parts", to_string(parts),
                         axis, inputs[0].label(), parts_);
    }
    return parts;
  }

  int64_t axis_;
  int64_t parts_;
};

class Expand final : public ViewOperator {
 public:
  Need need(std::size_t input) const override { return data_then_parameters(input); }

  std::vector<TensorType> infer(const Arguments& inputs) const override {
    const Shape wanted = integer_list(inputs[1]);
    std::optional<Shape> shape = broadcast(inputs[0].shape, wanted);
    if (!shape) {
      fail<InvalidInput>("{} does not broadcast with {}", inputs[0].label(), to_string(wanted));
    }
    return one_output(inputs[0].dtype, std::move(*shape));
  }

  std::optional<View> view(const Arguments& inputs, Sizes strides, std::size_t /*output*/,
                           Sizes shape) const override {
    return View{0, broadcast_strides(inputs[0].shape, strides, shape)};
  }
};

/// The Dropout that is more than an Identity: it gives its mask, or has a switch for training.
/// Inputs: data, ratio and the switch (both optional).
class Dropout final : public Operator {
 public:
  Need need(std::size_t input) const override {
    return input == 1 ? Need::shape : data_then_parameters(input);
  }

  std::vector<TensorType> infer(const Arguments& inputs) const override {
    if (inputs.has(2)) {
      expect_one_element(inputs[2]);
      if (to_integers(inputs[2].value)[0] != 0) {
        throw Unsupported("it is in training mode; export the model for inference");
      }
    }
    return {{inputs[0].dtype, inputs[0].shape}, {DType::boolean, inputs[0].shape}};
  }

  void run(const Arguments& inputs, const Arguments& outputs) const override {
    if (outputs.has(0)) {
      copy_elements(inputs[0].value, 0, outputs[0].value, 0, inputs[0].size());
    }
    if (outputs.has(1)) {
      std::fill_n(outputs[1].value.data<bool>(), outputs[1].size(), true);
    }
  }
};

OperatorPointer dropout(const Node& node) {
  const bool gives_mask = node.outputs.size() == 2 && node.outputs[1] != kNoValue;
  return gives_mask || node.input(2) != kNoValue ? make<Dropout>() : make<Identity>();
}

}  // namespace

void ViewOperator::run(const Arguments& inputs, const Arguments& outputs) const {
  const Tensor& x = inputs[0].value;
  const Strides strides = dense_strides(x.shape());
  for (std::size_t i = 0; i < outputs.size(); ++i) {
    if (outputs.has(i) && outputs[i].size() > 0) {
      const Fact& y = outputs[i];
      const View source = *view(inputs, strides, i, y.shape);
      copy_strided(y.shape, size_of(y.dtype), address_of(x, source.offset), source.strides,
                   y.value.data(), dense_strides(y.shape));
    }
  }
}

std::vector<TensorType> Identity::infer(const Arguments& inputs) const {
  // A Dropout may list a mask that is absent.
  return {{inputs[0].dtype, inputs[0].shape}, {DType::boolean, {}}};
}

std::optional<View> Identity::view(const Arguments& /*inputs*/, Sizes strides,
                                   std::size_t /*output*/, Sizes /*shape*/) const {
  return View{0, {strides.begin(), strides.end()}};
}

Family view_operators() {
  return {
      {"Dropout", 1, 3, 2, dropout},
      {"Expand", 2, 2, 1, factory<Expand>},
      {"Identity", 1, 1, 1, factory<Identity>},
      {"Slice", 3, 5, 1, factory<Slice>},
      {"Split", 1, 2, kAnyNumber, factory<Split>},
      {"Transpose", 1, 1, 1, factory<Transpose>},
  };
}

}  // namespace lamina
