// Operators that keep some of a tensor's elements: NonZero, Compress and Unique.
#include <algorithm>
#include <bit>
#include <cmath>
#include <compare>
#include <numeric>
#include <optional>
#include <utility>

#include "ops/checks.h"
#include "ops/family.h"
#include "ops/movement.h"

namespace lamina {
namespace {

template <class Bits>
Tensor non_zero_places_of(const Tensor& x) {
  // Minus zero is zero, so a float's sign does not count.
  const Bits mask = std::numeric_limits<Bits>::max() >> (is_floating(x.dtype()) ? 1 : 0);
  const std::span elements(static_cast<const Bits*>(x.data()), x.size());
  const int64_t count = std::ranges::count_if(elements, [=](Bits e) { return (e & mask) != 0; });
  Tensor result(DType::int64, {count});
  auto* places = result.data<int64_t>();
  // No branch depends on an element, since a detector's masks cannot be predicted.
  for (int64_t i = 0, found = 0; found < count && i < std::ssize(elements); ++i) {
    places[found] = i;
    found += (elements[i] & mask) != 0 ? 1 : 0;
  }
  return result;
}

/// The row-major places of the elements that are not zero.
Tensor non_zero_places(const Tensor& x) {
  switch (size_of(x.dtype())) {
    case 1:
      return non_zero_places_of<std::uint8_t>(x);
    case 2:
      return non_zero_places_of<std::uint16_t>(x);
    case 4:
      return non_zero_places_of<std::uint32_t>(x);
    default:
      return non_zero_places_of<std::uint64_t>(x);
  }
}

/// A tensor as slices along one axis, or as single elements if the node names no axis.
class SlicedTensor {
 public:
  SlicedTensor(const Fact& x, std::optional<int64_t> axis)
      : tensor_(x.value),
        shape_(axis ? x.shape : Shape{x.size()}),
        axis_(axis ? resolve_axis(*axis, x) : 0) {}

  Lanes lanes() const { return {shape_, axis_}; }

  Shape shape_of(int64_t slices) const {
    Shape shape = shape_;
    shape[axis_] = slices;
    return shape;
  }

  /// The slices with these indices, which are all within the axis.
  Tensor take(Sizes indices) const {
    Tensor result(tensor_.dtype(), shape_of(std::ssize(indices)));
    const Lanes from = lanes();
    const int64_t bytes = from.inner * static_cast<int64_t>(size_of(tensor_.dtype()));
    auto* to = static_cast<std::byte*>(result.data());
    for (int64_t block = 0; result.size() > 0 && block < from.outer; ++block) {
      const std::byte* first = address_of(tensor_, block * from.length * from.inner);
      for (const int64_t index : indices) {
        // A copy of a known size is one instruction.
        if (bytes == sizeof(float)) {
          std::memcpy(to, first + index * bytes, sizeof(float));
        } else {
          std::memcpy(to, first + index * bytes, bytes);
        }
        to += bytes;
      }
    }
    return result;
  }

 private:
  const Tensor& tensor_;
  Shape shape_;
  int64_t axis_;
};

class NonZero final : public EagerOperator {
 public:
  std::vector<Tensor> compute(const Arguments& inputs) const override {
    const Fact& x = inputs[0];
    const Tensor found = non_zero_places(x.value);
    const int64_t count = found.size();
    if (x.rank() == 1) {
      return {reshaped(found, {1, count})};
    }
    const Tensor y(DType::int64, {x.rank(), count});
    auto* places = found.data<int64_t>();
    for (int64_t axis = x.rank() - 1; axis >= 0; --axis) {
      int64_t* indices = y.data<int64_t>() + axis * count;
      const int64_t size = x.shape[axis];
      for (int64_t i = 0; i < count; ++i) {
        const int64_t place = places[i];
        places[i] = place / size;
        indices[i] = place % size;
      }
    }
    return {y};
  }

  std::vector<TensorType> outline(const Arguments& inputs, int64_t count) const override {
    return {{DType::int64, {inputs[0].rank(), count}}};
  }
};

/// Inputs: data, a condition for each slice. Slices beyond the last condition are dropped.
class Compress final : public EagerOperator {
 public:
  explicit Compress(const Node& node) : axis_(optional_integer(node.attributes, "axis")) {}

  std::vector<Tensor> compute(const Arguments& inputs) const override {
    expect_type(inputs[1], DType::boolean);
    expect_rank(inputs[1], 1);
    const SlicedTensor slices(inputs[0], axis_);
    const Tensor found = non_zero_places(inputs[1].value);
    const Sizes kept(found.data<int64_t>(), found.size());
    if (!kept.empty() && kept.back() >= slices.lanes().length) {
      fail<InvalidInput>("the condition {} keeps slice {}, but {} has only {}", inputs[1].label(),
                         kept.back(), inputs[0].label(), slices.lanes().length);
    }
    return {slices.take(kept)};
  }

  std::vector<TensorType> outline(const Arguments& inputs, int64_t count) const override {
    return {{inputs[0].dtype, SlicedTensor(inputs[0], axis_).shape_of(count)}};
  }

 private:
  std::optional<int64_t> axis_;
};

/// Outputs: the distinct slices, where each first occurs, which of them each slice of the input
/// is, and how often each occurs.
class Unique final : public EagerOperator {
 public:
  explicit Unique(const Node& node)
      : axis_(optional_integer(node.attributes, "axis")),
        sorted_(flag(node.attributes, "sorted", true)) {}

  std::vector<Tensor> compute(const Arguments& inputs) const override {
    const SlicedTensor slices(inputs[0], axis_);
    std::vector<int64_t> firsts;
    const std::vector<int64_t> kinds = classify(keys_of(inputs[0].value), slices.lanes(), firsts);

    std::vector<int64_t> places(firsts.size());
    std::iota(places.begin(), places.end(), 0);
    if (!sorted_) {
      const std::vector<int64_t> by_kind = std::exchange(firsts, {});
      for (int64_t i = 0; i < std::ssize(kinds); ++i) {
        if (by_kind[kinds[i]] == i) {
          places[kinds[i]] = std::ssize(firsts);
          firsts.push_back(i);
        }
      }
    }
    std::vector<int64_t> inverse(kinds.size());
    std::vector<int64_t> counts(firsts.size());
    for (std::size_t i = 0; i < kinds.size(); ++i) {
      inverse[i] = places[kinds[i]];
      ++counts[inverse[i]];
    }
    const auto list = [](const std::vector<int64_t>& values) {
      return make_tensor({std::ssize(values)}, values);
    };
    return {slices.take(firsts), list(firsts), list(inverse), list(counts)};
  }

  std::vector<TensorType> outline(const Arguments& inputs, int64_t count) const override {
    const SlicedTensor slices(inputs[0], axis_);
    return {{inputs[0].dtype, slices.shape_of(count)},
            {DType::int64, {count}},
            {DType::int64, {slices.lanes().length}},
            {DType::int64, {count}}};
  }

 private:
  /// Integers that are ordered as the elements are. All NaNs are one value, the largest.
  static std::vector<int64_t> keys_of(const Tensor& x) {
    if (!is_floating(x.dtype())) {
      std::vector<int64_t> keys = to_integers(x);
      for (int64_t& key : keys) {
        key ^= x.dtype() == DType::uint64 ? std::numeric_limits<int64_t>::min() : 0;
      }
      return keys;
    }
    const auto key_of = [](double value) {
      const auto magnitude = std::bit_cast<int64_t>(std::abs(value));
      return std::isnan(value) ? std::numeric_limits<int64_t>::max()
             : value < 0       ? -magnitude
                               : magnitude;
    };
    std::vector<int64_t> keys(x.size());
    if (x.dtype() == DType::float32) {
      std::transform(x.data<float>(), x.data<float>() + x.size(), keys.begin(), key_of);
    } else {
      std::ranges::transform(to_doubles(x), keys.begin(), key_of);
    }
    return keys;
  }

  /// Numbers the distinct slices in ascending order, and gives the number of each slice.
  static std::vector<int64_t> classify(Sizes keys, const Lanes& lanes,
                                       std::vector<int64_t>& firsts) {
    // Most comparisons end at the first key, which is therefore kept beside the index.
    struct Entry {
      int64_t key;
      int64_t index;
    };
    const auto compare = [&](const Entry& a, const Entry& b) {
      std::strong_ordering order = a.key <=> b.key;
      for (int64_t lane = 1; std::is_eq(order) && lane < lanes.count(); ++lane) {
        order = keys[lanes.at(lane, a.index)] <=> keys[lanes.at(lane, b.index)];
      }
      return order;
    };
    std::vector<Entry> entries(lanes.length);
    for (int64_t i = 0; i < lanes.length; ++i) {
      entries[i] = {keys.empty() ? 0 : keys[i * lanes.inner], i};
    }
    std::ranges::sort(entries,
                      [&](const Entry& a, const Entry& b) { return std::is_lt(compare(a, b)); });
    std::vector<int64_t> kinds(lanes.length);
    for (int64_t i = 0; i < lanes.length; ++i) {
      if (i == 0 || std::is_neq(compare(entries[i - 1], entries[i]))) {
        firsts.push_back(entries[i].index);
      }
      firsts.back() = std::min(firsts.back(), entries[i].index);
      kinds[entries[i].index] = std::ssize(firsts) - 1;
    }
    return kinds;
  }

  std::optional<int64_t> axis_;
  bool sorted_;
};

}  // namespace

Family filtering_operators() {
  return {
      {"Compress", 2, 2, 1, factory<Compress>},
      {"NonZero", 1, 1, 1, factory<NonZero>},
      {"Unique", 1, 1, 4, factory<Unique>},
  };
}

}  // namespace lamina
