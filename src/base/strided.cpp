#include "base/strided.h"

#include <cstring>

namespace lamina {
namespace {

template <int64_t kSize>
void copy_axes(Sizes shape, const std::byte* from, Sizes from_strides, std::byte* to,
               Sizes to_strides) {
  if (is_dense(shape, from_strides) && is_dense(shape, to_strides)) {
    std::memcpy(to, from, element_count(shape) * kSize);
    return;
  }
  const int64_t from_step = from_strides[0] * kSize;
  const int64_t to_step = to_strides[0] * kSize;
  for (int64_t i = 0; i < shape[0]; ++i) {
    if (shape.size() == 1) {
      std::memcpy(to + i * to_step, from + i * from_step, kSize);
    } else {
      copy_axes<kSize>(shape.subspan(1), from + i * from_step, from_strides.subspan(1),
                       to + i * to_step, to_strides.subspan(1));
    }
  }
}

}  // namespace

void copy_strided(Sizes shape, std::size_t element_size, const void* from, Sizes from_strides,
                  void* to, Sizes to_strides) {
  if (element_count(shape) == 0) {
    return;
  }
  const auto copy = element_size == 1   ? copy_axes<1>
                    : element_size == 2 ? copy_axes<2>
                    : element_size == 4 ? copy_axes<4>
                                        : copy_axes<8>;
  copy(shape, static_cast<const std::byte*>(from), from_strides, static_cast<std::byte*>(to),
       to_strides);
}

}  // namespace lamina
