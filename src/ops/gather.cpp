// Operators that read or write at indices that a tensor holds.
#include <algorithm>

#include "ops/checks.h"
#include "ops/family.h"
#include "ops/movement.h"
#include "ops/numbers.h"

namespace lamina {
namespace {

/// Where in the data the indices point: at runs of `length` adjacent elements.
struct Places {
  std::vector<int64_t> offsets;
  int64_t length = 1;
};

/// Each index picks a whole slice along one axis.
class Slices {
 public:
  explicit Slices(const Node& node) : axis_(node.attributes.get<int64_t>("axis", 0)) {}

  Shape shape(const Fact& data, const Fact& indices) const {
    Shape result = data.shape;
    const auto place = result.erase(result.begin() + resolve_axis(axis_, data));
    result.insert(place, indices.shape.begin(), indices.shape.end());
    return result;
  }

  Places places(const Fact& data, const Fact& indices) const {
    const int64_t axis = resolve_axis(axis_, data);
    const Lanes lanes(data.shape, axis);
    const std::vector<int64_t> values = to_integers(indices.value);
    Places result{.length = lanes.inner};
    for (int64_t block = 0; block < lanes.outer; ++block) {
      for (const int64_t value : values) {
        result.offsets.push_back(lanes.at(block * lanes.inner, resolve_index(value, data, axis)));
      }
    }
    return result;
  }

 private:
  int64_t axis_;
};

/// Each index picks one element: the one at the index's own position, but for one axis.
class Elements {
 public:
  explicit Elements(const Node& node) : axis_(node.attributes.get<int64_t>("axis", 0)) {}

  Shape shape(const Fact& data, const Fact& indices) const {
    const int64_t along = resolve_axis(axis_, data);
    expect_rank(indices, data.rank());
    for (int64_t axis = 0; axis < data.rank(); ++axis) {
      if (axis != along && indices.shape[axis] > data.shape[axis]) {
        fail<InvalidInput>("the indices {} reach beyond axis {} of {}", indices.label(), axis,
                           data.label());
      }
    }
    return indices.shape;
  }

  Places places(const Fact& data, const Fact& indices) const {
    const int64_t axis = resolve_axis(axis_, data);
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

 private:
  int64_t axis_;
};

/// The last axis of the indices holds tuples, which address the axes after the shared ones.
class Tuples {
 public:
  explicit Tuples(const Node& node)
      : shared_(within("batch_dims", node.attributes.get<int64_t>("batch_dims", 0), 0, kMaxRank)) {}

  Shape shape(const Fact& data, const Fact& indices) const {
    expect_least_rank(indices, shared_ + 1);
    const int64_t addressed = shared_ + indices.shape.back();
    if (addressed > data.rank() ||
        !std::equal(data.shape.begin(), data.shape.begin() + shared_, indices.shape.begin())) {
      fail<InvalidInput>("the indices {} do not address {} with {} batch axes", indices.label(),
                         data.label(), shared_);
    }
    Shape result(indices.shape.begin(), indices.shape.end() - 1);
    result.insert(result.end(), data.shape.begin() + addressed, data.shape.end());
    return result;
  }

  Places places(const Fact& data, const Fact& indices) const {
    const int64_t width = indices.shape.back();
    const Lanes tuples(indices.shape, shared_, indices.rank() - 1);
    const std::vector<int64_t> values = to_integers(indices.value);
    Places result{.length = element_count(Sizes(data.shape).subspan(shared_ + width))};
    for (int64_t tuple = 0; tuple < tuples.outer * tuples.length; ++tuple) {
      int64_t block = tuple / tuples.length;
      for (int64_t i = 0; i < width; ++i) {
        const int64_t axis = shared_ + i;
        block = block * data.shape[axis] + resolve_index(values[tuple * width + i], data, axis);
      }
      result.offsets.push_back(block * result.length);
    }
    return result;
  }

 private:
  int64_t shared_;
};

/// Inputs: data, indices.
template <class Addressing>
class Gather final : public Operator {
 public:
  explicit Gather(const Node& node) : addressing_(node) {}

  std::vector<TensorType> infer(const Arguments& inputs) const override {
    expect_indices(inputs[1]);
    return one_output(inputs[0].dtype, addressing_.shape(inputs[0], inputs[1]));
  }

  void run(const Arguments& inputs, const Arguments& outputs) const override {
    const auto [offsets, length] = addressing_.places(inputs[0], inputs[1]);
    for (int64_t i = 0; i < std::ssize(offsets); ++i) {
      copy_elements(inputs[0].value, offsets[i], outputs[0].value, i * length, length);
    }
  }

 private:
  Addressing addressing_;
};

enum class Reduction { none, add, multiply, maximum, minimum, mean };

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

/// Inputs: data, indices, updates. Where indices repeat and nothing reduces them, the last wins.
template <class Addressing>
class Scatter final : public Operator {
 public:
  explicit Scatter(const Node& node)
      : addressing_(node),
        reduction_(static_cast<Reduction>(
            choice(node.attributes, "reduction", {"none", "add", "mul", "max", "min", "mean"}))) {}

  std::vector<TensorType> infer(const Arguments& inputs) const override {
    expect_indices(inputs[1]);
    expect_same_type(inputs[0], inputs[2]);
    const Shape addressed = addressing_.shape(inputs[0], inputs[1]);
    if (inputs[2].shape != addressed) {
      fail<InvalidInput>("the updates {} must have the shape {}", inputs[2].label(),
                         to_string(addressed));
    }
    return one_output(inputs[0].dtype, inputs[0].shape);
  }

  void run(const Arguments& inputs, const Arguments& outputs) const override {
    copy_elements(inputs[0].value, 0, outputs[0].value, 0, inputs[0].size());
    scatter(addressing_.places(inputs[0], inputs[1]), reduction_, inputs[2].value,
            outputs[0].value);
  }

 private:
  Addressing addressing_;
  Reduction reduction_;
};

}  // namespace

Family gather_operators() {
  return {
      {"Gather", 2, 2, 1, factory<Gather<Slices>>},
      {"GatherElements", 2, 2, 1, factory<Gather<Elements>>},
      {"GatherND", 2, 2, 1, factory<Gather<Tuples>>},
      {"ScatterElements", 3, 3, 1, factory<Scatter<Elements>>},
      {"ScatterND", 3, 3, 1, factory<Scatter<Tuples>>},
  };
}

}  // namespace lamina
