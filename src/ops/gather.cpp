#include "ops/gather.h"

#include <algorithm>

#include "ops/checks.h"
#include "ops/family.h"
#include "ops/movement.h"
#include "ops/stretches.h"

namespace lamina {
namespace {

using Reduction = Scatter::Reduction;

/// Where in the data the indices point: at runs of `length` adjacent elements.
struct Places {
  std::vector<int64_t> offsets;
  int64_t length = 1;
};

Places slice_places(const Fact& data, const Fact& indices, int64_t axis) {
  const Lanes lanes(data.shape, axis);
  const NumbersOf<int64_t> values(indices.value);
  const int64_t count = indices.size();
  Places result{.length = lanes.inner};
  result.offsets.reserve(lanes.outer * count);
  for (int64_t block = 0; block < lanes.outer; ++block) {
    for (int64_t i = 0; i < count; ++i) {
      const int64_t slice = block * lanes.length + resolve_index(values[i], data, axis);
      result.offsets.push_back(slice * lanes.inner);
    }
  }
  return result;
}

Places element_places(const Fact& data, const Fact& indices, int64_t axis) {
  const Strides strides = dense_strides(data.shape);
  Places result{.offsets = to_integers(indices.value)};
  Shape position(data.shape.size());
  for (int64_t& entry : result.offsets) {
    const int64_t shift = resolve_index(entry, data, axis) - position[axis];
    entry = offset_of(position, strides) + shift * strides[axis];
    next_index(position, indices.shape);
  }
  return result;
}

Places tuple_places(const Fact& data, const Fact& indices, int64_t shared) {
  const int64_t width = indices.shape.back();
  const Lanes tuples(indices.shape, shared, indices.rank() - 1);
  const NumbersOf<int64_t> values(indices.value);
  Places result{.length = element_count(Sizes(data.shape).subspan(shared + width))};
  result.offsets.reserve(tuples.outer * tuples.length);
  for (int64_t tuple = 0; tuple < tuples.outer * tuples.length; ++tuple) {
    int64_t block = tuple / tuples.length;
    for (int64_t i = 0; i < width; ++i) {
      const int64_t axis = shared + i;
      block = block * data.shape[axis] + resolve_index(values[tuple * width + i], data, axis);
    }
    result.offsets.push_back(block * result.length);
  }
  return result;
}

Places addressed_places(const Addressing& addressing, const Fact& data, const Fact& indices) {
  if (addressing.kind == Addressing::Kind::tuples) {
    return tuple_places(data, indices, addressing.axis);
  }
  const int64_t axis = resolve_axis(addressing.axis, data);
  return addressing.kind == Addressing::Kind::slices ? slice_places(data, indices, axis)
                                                     : element_places(data, indices, axis);
}

template <class Math, class Number>
Number combine(const Math& math, Reduction reduction, Number a, Number b) {
  switch (reduction) {
    case Reduction::multiply:
      return math.multiply(a, b);
    case Reduction::maximum:
      return math.maximum(a, b);
    case Reduction::minimum:
      return math.minimum(a, b);
    default:
      return math.add(a, b);
  }
}

double mean(Reals /*reals*/, double sum, int64_t count) {
  return sum / static_cast<double>(count);
}

int64_t mean(const Integers& integers, int64_t sum, int64_t count) {
  return integers.divide_down(sum, count);
}

void scatter(const Places& places, Reduction reduction, const Tensor& updates, const Tensor& y) {
  const int64_t length = places.length;
  if (reduction == Reduction::none) {
    for (int64_t i = 0; i < std::ssize(places.offsets); ++i) {
      copy_elements(updates, i * length, y, places.offsets[i], length);
    }
    return;
  }
  with_arithmetic(y.dtype(), [&]<class Math>(const Math& math) {
    using Number = typename Math::Number;
    const std::vector<Number> news = elements_of<Number>(updates);
    std::vector<Number> values = elements_of<Number>(y);
    std::vector<int64_t> counts(values.size(), 1);
    for (int64_t i = 0; i < std::ssize(news); ++i) {
      const int64_t place = places.offsets[i / length] + i % length;
      values[place] = combine(math, reduction, values[place], news[i]);
      ++counts[place];
    }
    for (std::size_t i = 0; reduction == Reduction::mean && i < values.size(); ++i) {
      values[i] = mean(math, values[i], counts[i]);
    }
    store(values, y);
  });
}

}  // namespace

Addressing::Addressing(const Node& node, Kind given)
    : kind(given),
      axis(given == Kind::tuples
               ? within("batch_dims", node.attributes.get<int64_t>("batch_dims", 0), 0, kMaxRank)
               : node.attributes.get<int64_t>("axis", 0)) {}

Shape Addressing::shape(const Fact& data, const Fact& indices) const {
  Shape result;
  if (kind == Kind::tuples) {
    expect_least_rank(indices, axis + 1);
    const int64_t addressed = axis + indices.shape.back();
    if (addressed > data.rank() ||
        !std::equal(data.shape.begin(), data.shape.begin() + axis, indices.shape.begin())) {
      fail<InvalidInput>("the indices {} do not address {} with {} batch axes", indices.label(),
                         data.label(), axis);
    }
    result.assign(indices.shape.begin(), indices.shape.end() - 1);
    result.insert(result.end(), data.shape.begin() + addressed, data.shape.end());
    return result;
  }
  const int64_t along = resolve_axis(axis, data);
  if (kind == Kind::slices) {
    result.reserve(data.rank() + indices.rank() - 1);
    result.assign(data.shape.begin(), data.shape.begin() + along);
    result.insert(result.end(), indices.shape.begin(), indices.shape.end());
    result.insert(result.end(), data.shape.begin() + along + 1, data.shape.end());
    return result;
  }
  expect_rank(indices, data.rank());
  for (int64_t other = 0; other < data.rank(); ++other) {
    if (other != along && indices.shape[other] > data.shape[other]) {
      fail<InvalidInput>("the indices {} reach beyond axis {} of {}", indices.label(), other,
                         data.label());
    }
  }
  return indices.shape;
}

std::vector<TensorType> Gather::infer(const Arguments& inputs) const {
  expect_indices(inputs[1]);
  return one_output(inputs[0].dtype, addressing.shape(inputs[0], inputs[1]));
}

void Gather::run(const Arguments& inputs, const Arguments& outputs) const {
  const auto [offsets, length] = addressed_places(addressing, inputs[0], inputs[1]);
  const auto size = static_cast<int64_t>(size_of(inputs[0].dtype));
  const std::byte* from = address_of(inputs[0].value, 0);
  std::byte* to = address_of(outputs[0].value, 0);
  for (const int64_t offset : offsets) {
    to = std::copy_n(from + offset * size, length * size, to);
  }
}

Scatter::Scatter(const Node& node, Addressing::Kind kind)
    : addressing(node, kind),
      reduction(static_cast<Reduction>(
          choice(node.attributes, "reduction", {"none", "add", "mul", "max", "min", "mean"}))) {}

std::vector<TensorType> Scatter::infer(const Arguments& inputs) const {
  expect_indices(inputs[1]);
  expect_same_type(inputs[0], inputs[2]);
  const Shape addressed = addressing.shape(inputs[0], inputs[1]);
  if (inputs[2].shape != addressed) {
    fail<InvalidInput>("the updates {} must have the shape {}", inputs[2].label(),
                       to_string(addressed));
  }
  return one_output(inputs[0].dtype, inputs[0].shape);
}

void Scatter::run(const Arguments& inputs, const Arguments& outputs) const {
  copy_elements(inputs[0].value, 0, outputs[0].value, 0, inputs[0].size());
  scatter(addressed_places(addressing, inputs[0], inputs[1]), reduction, inputs[2].value,
          outputs[0].value);
}

Family gather_operators() {
  return {
      {"Gather", 2, 2, 1, factory<Gather, Addressing::Kind::slices>},
      {"GatherElements", 2, 2, 1, factory<Gather, Addressing::Kind::elements>},
      {"GatherND", 2, 2, 1, factory<Gather, Addressing::Kind::tuples>},
      {"ScatterElements", 3, 3, 1, factory<Scatter, Addressing::Kind::elements>},
      {"ScatterND", 3, 3, 1, factory<Scatter, Addressing::Kind::tuples>},
  };
}

}  // namespace lamina
