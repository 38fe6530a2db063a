#include "base/shape.h"

#include <fmt/format.h>

#include <algorithm>
#include <numeric>

#include "base/error.h"

namespace lamina {

void check_shape(Sizes shape) {
  if (shape.size() > kMaxRank) {
    fail<InvalidInput>("a tensor has {} axes; the limit is {}", shape.size(), kMaxRank);
  }
  int64_t count = 1;
  for (const int64_t size : shape) {
    if (size < 0) {
      fail<InvalidInput>("the shape {} has a negative size", to_string(shape));
    }
    if (size > kMaxElements / count) {
      fail<InvalidInput>("the shape {} is past the limit of 2^40 elements", to_string(shape));
    }
    count *= std::max<int64_t>(size, 1);
  }
}

int64_t element_count(Sizes shape) {
  return std::accumulate(shape.begin(), shape.end(), int64_t{1}, std::multiplies());
}

Strides dense_strides(Sizes shape) {
  Strides strides(shape.size());
  int64_t stride = 1;
  for (size_t axis = shape.size(); axis-- > 0;) {
    strides[axis] = stride;
    stride *= shape[axis];
  }
  return strides;
}

bool is_dense(Sizes shape, Sizes strides) {
  int64_t stride = 1;
  bool dense = true;
  for (size_t axis = shape.size(); axis-- > 0;) {
    dense = dense && (shape[axis] == 1 || strides[axis] == stride);
    stride *= shape[axis];
  }
  return dense || stride == 0;
}

std::optional<Shape> broadcast(Sizes a, Sizes b) {
  if (a.size() < b.size()) {
    std::swap(a, b);
  }
  Shape result(a.begin(), a.end());
  const size_t lead = a.size() - b.size();
  for (size_t axis = 0; axis < b.size(); ++axis) {
    int64_t& size = result[lead + axis];
    if (size == 1) {
      size = b[axis];
    } else if (b[axis] != 1 && b[axis] != size) {
      return std::nullopt;
    }
  }
  return result;
}

bool broadcasts_into(Sizes from, Sizes to) {
  return from.size() <= to.size() &&
         std::equal(from.rbegin(), from.rend(), to.rbegin(),
                    [](int64_t size, int64_t target) { return size == 1 || size == target; });
}

Strides broadcast_strides(Sizes shape, Sizes strides, Sizes to) {
  Strides result(to.size(), 0);
  const size_t lead = to.size() - shape.size();
  for (size_t axis = 0; axis < shape.size(); ++axis) {
    result[lead + axis] = shape[axis] == 1 ? 0 : strides[axis];
  }
  return result;
}

bool next_index(std::span<int64_t> index, Sizes shape) {
  for (size_t axis = shape.size(); axis-- > 0;) {
    if (++index[axis] < shape[axis]) {
      return true;
    }
    index[axis] = 0;
  }
  return false;
}

int64_t offset_of(Sizes index, Sizes strides) {
  return std::inner_product(index.begin(), index.end(), strides.begin(), int64_t{0});
}

std::string to_string(Sizes shape) {
  return fmt::format("[{}]", fmt::join(shape, ","));
}

}  // namespace lamina
