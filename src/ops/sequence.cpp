#include "ops/sequence.h"

#include <numeric>

#include "base/strided.h"
#include "ops/checks.h"
#include "ops/family.h"
#include "ops/movement.h"

namespace lamina {
namespace {

using Tensors = std::vector<Tensor>;

/// For the operators that have no attributes.
template <Tensor (*kCompute)(const Arguments&)>
class ContainerFunction final : public ContainerOperator {
 public:
  Tensors compute(const Arguments& inputs) const override { return {kCompute(inputs)}; }
};

int64_t position_at(const Arguments& inputs, size_t index, int64_t end) {
  const int64_t length = inputs[0].size();
  if (!inputs.has(index)) {
    return resolve_position(end - 1, length, end);
  }
  expect_indices(inputs[index]);
  return resolve_position(integer_scalar(inputs[index]), length, end);
}

Tensor construct_sequence(const Arguments& inputs) {
  Tensors items(inputs.size());
  for (size_t index = 0; index < items.size(); ++index) {
    items[index] = inputs[index].value;
  }
  return Tensor::sequence(std::move(items));
}

Tensor insert_item(const Arguments& inputs) {
  const std::span<const Tensor> old = items_of(inputs[0]);
  Tensors items;
  items.reserve(old.size() + 1);
  items.assign(old.begin(), old.end());
  items.insert(items.begin() + position_at(inputs, 2, std::ssize(old) + 1), inputs[1].value);
  return Tensor::sequence(std::move(items));
}

Tensor erase_item(const Arguments& inputs) {
  const std::span<const Tensor> old = items_of(inputs[0]);
  Tensors items(old.begin(), old.end());
  items.erase(items.begin() + position_at(inputs, 1, std::ssize(old)));
  return Tensor::sequence(std::move(items));
}

Tensor item_at(const Arguments& inputs) {
  const std::span<const Tensor> items = items_of(inputs[0]);
  return items[position_at(inputs, 1, std::ssize(items))];
}

Tensor count_items(const Arguments& inputs) {
  return make_tensor<int64_t>({}, {std::ssize(items_of(inputs[0]))});
}

Tensor make_optional(const Arguments& inputs) {
  return inputs.has(0) ? inputs[0].value : Tensor();
}

Tensor has_element(const Arguments& inputs) {
  return make_tensor<bool>({}, {inputs.has(0) && inputs[0].value});
}

Tensor get_element(const Arguments& inputs) {
  if (!inputs[0].value) {
    fail<InvalidInput>("the optional \"{}\" is empty", inputs[0].name);
  }
  return inputs[0].value;
}

class ConcatFromSequence final : public ContainerOperator {
 public:
  explicit ConcatFromSequence(const Node& node)
      : axis_(node.attributes.get<int64_t>("axis")), new_axis_(flag(node.attributes, "new_axis")) {}

  Tensors compute(const Arguments& inputs) const override {
    if (items_of(inputs[0]).empty()) {
      fail<InvalidInput>("the sequence \"{}\" is empty, so the result has no shape",
                         inputs[0].name);
    }
    return {join_tensors(items_of(inputs[0]), axis_, new_axis_)};
  }

 private:
  int64_t axis_;
  bool new_axis_;
};

class SplitToSequence final : public ContainerOperator {
 public:
  explicit SplitToSequence(const Node& node) : splitting_(node) {}

  Tensors compute(const Arguments& inputs) const override {
    expect_tensor(inputs[0]);
    const Shape bounds = splitting_.bounds(inputs);
    const int64_t axis = resolve_axis(splitting_.axis, inputs[0]);
    Tensors items(bounds.size() - 1);
    for (size_t index = 0; index < items.size(); ++index) {
      items[index] = slice_tensor(inputs[0].value, axis, bounds[index],
                                  bounds[index + 1] - bounds[index], splitting_.keep_axis);
    }
    return {Tensor::sequence(std::move(items))};
  }

 private:
  Splitting splitting_;
};

}  // namespace

void expect_tensor(const Fact& fact) {
  if (is_container(fact.dtype)) {
    fail<InvalidInput>("\"{}\" must be a tensor, not {}", fact.name,
                       fact.dtype == DType::sequence ? "a sequence" : "an empty optional");
  }
}

std::span<const Tensor> items_of(const Fact& sequence) {
  if (sequence.dtype != DType::sequence) {
    fail<InvalidInput>("\"{}\" must be a sequence", sequence.name);
  }
  return {sequence.value.data<Tensor>(), static_cast<size_t>(sequence.value.size())};
}

int64_t resolve_position(int64_t position, int64_t length, int64_t end) {
  if (position < -length || position >= end) {
    fail<InvalidInput>("the position {} is outside a sequence of {}", position, length);
  }
  return position < 0 ? position + length : position;
}

Tensor join_tensors(std::span<const Tensor> items, int64_t axis, bool new_axis) {
  const Tensor& first = items[0];
  const int64_t rank = std::ssize(first.shape());
  axis = resolve_axes(std::array{axis}, rank + (new_axis ? 1 : 0))[0];
  const auto part_shape = [&](const Tensor& item) {
    Shape shape = item.shape();
    if (new_axis) {
      shape.insert(shape.begin() + axis, 1);
    }
    return shape;
  };
  Shape whole = part_shape(first);
  whole[axis] = 0;
  for (const Tensor& item : items) {
    bool fits = item.dtype() == first.dtype() && std::ssize(item.shape()) == rank;
    for (int64_t other = 0; fits && other < rank; ++other) {
      fits = item.shape()[other] == first.shape()[other] || (other == axis && !new_axis);
    }
    if (!fits || is_container(item.dtype())) {
      fail<InvalidInput>("{} {} and {} {} cannot be joined along {} {}", name_of(first.dtype()),
                         to_string(first.shape()), name_of(item.dtype()), to_string(item.shape()),
                         new_axis ? "a new axis" : "axis", axis);
    }
    whole[axis] += new_axis ? 1 : item.shape()[axis];
    check_shape(whole);
  }
  Tensor result(first.dtype(), whole);
  const Strides strides = dense_strides(whole);
  int64_t start = 0;
  for (const Tensor& item : items) {
    const Shape shape = part_shape(item);
    if (item.size() > 0) {
      copy_strided(shape, size_of(item.dtype()), item.data(), dense_strides(shape),
                   address_of(result, start * strides[axis]), strides);
    }
    start += shape[axis];
  }
  return result;
}

Tensor slice_tensor(const Tensor& tensor, int64_t axis, int64_t start, int64_t count,
                    bool keep_axis) {
  Shape shape = tensor.shape();
  Strides strides = dense_strides(shape);
  const void* first = address_of(tensor, start * strides[axis]);
  shape[axis] = count;
  if (!keep_axis) {
    shape.erase(shape.begin() + axis);
    strides.erase(strides.begin() + axis);
  }
  return TensorView(tensor.dtype(), first, std::move(shape), std::move(strides)).copy();
}

Splitting::Splitting(const Node& node)
    : axis(node.attributes.get<int64_t>("axis", 0)),
      keep_axis(node.input(1) != kNoValue || flag(node.attributes, "keepdims", true)) {}

Shape Splitting::bounds(const Arguments& inputs) const {
  // An empty tensor may have an axis of any length.
  constexpr int64_t kMostParts = 1 << 24;
  const int64_t size = inputs[0].shape[resolve_axis(axis, inputs[0])];
  Shape result{0};
  if (inputs.has(1) && inputs[1].rank() > 0) {
    const Shape parts = integer_list(inputs[1]);
    for (const int64_t part : parts) {
      const bool fits = result.back() >= 0 && part >= 0 && part <= size - result.back();
      result.push_back(fits ? result.back() + part : -1);
    }
    if (result.back() != size) {
      fail<InvalidInput>("the sizes {} do not split axis {} of {}", to_string(parts), axis,
                         inputs[0].label());
    }
    return result;
  }
  const int64_t part = inputs.has(1) ? integer_scalar(inputs[1]) : 1;
  if (part < 1 || size / part > kMostParts) {
    fail<InvalidInput>("axis {} of {} cannot be split into parts of {}", axis, inputs[0].label(),
                       part);
  }
  while (result.back() < size) {
    result.push_back(result.back() + std::min(part, size - result.back()));
  }
  return result;
}

Need SplitItem::need(std::size_t input) const {
  return data_then_parameters(input);
}

std::pair<int64_t, int64_t> SplitItem::range(const Arguments& inputs) const {
  const Shape bounds = splitting_.bounds(inputs);
  const int64_t length = std::ssize(bounds) - 1;
  const int64_t index = resolve_position(position_, length, length);
  return {bounds[index], bounds[index + 1]};
}

std::vector<TensorType> SplitItem::infer(const Arguments& inputs) const {
  const auto [start, end] = range(inputs);
  const int64_t axis = resolve_axis(splitting_.axis, inputs[0]);
  Shape shape = inputs[0].shape;
  shape[axis] = end - start;
  if (!splitting_.keep_axis) {
    shape.erase(shape.begin() + axis);
  }
  return one_output(inputs[0].dtype, std::move(shape));
}

std::optional<View> SplitItem::view(const Arguments& inputs, Sizes strides, std::size_t /*output*/,
                                    Sizes /*shape*/) const {
  const int64_t axis = resolve_axis(splitting_.axis, inputs[0]);
  View result{range(inputs).first * strides[axis], {strides.begin(), strides.end()}};
  if (!splitting_.keep_axis) {
    result.strides.erase(result.strides.begin() + axis);
  }
  return result;
}

Family sequence_operators() {
  return {
      {"ConcatFromSequence", 1, 1, 1, factory<ConcatFromSequence>},
      {"Optional", 0, 1, 1, factory<ContainerFunction<make_optional>>},
      {"OptionalGetElement", 1, 1, 1, factory<ContainerFunction<get_element>>},
      {"OptionalHasElement", 0, 1, 1, factory<ContainerFunction<has_element>>},
      {"SequenceAt", 2, 2, 1, factory<ContainerFunction<item_at>>},
      {"SequenceConstruct", 1, kAnyNumber, 1, factory<ContainerFunction<construct_sequence>>},
      {"SequenceEmpty", 0, 0, 1, factory<ContainerFunction<construct_sequence>>},
      {"SequenceErase", 1, 2, 1, factory<ContainerFunction<erase_item>>},
      {"SequenceInsert", 2, 3, 1, factory<ContainerFunction<insert_item>>},
      {"SequenceLength", 1, 1, 1, factory<ContainerFunction<count_items>>},
      {"SplitToSequence", 1, 2, 1, factory<SplitToSequence>},
  };
}

}  // namespace lamina
