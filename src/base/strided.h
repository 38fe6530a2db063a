// A plain copy between arrays of any strides.
#pragma once

#include <cstddef>

#include "base/shape.h"

namespace lamina {

/// The arrays must not overlap. Allocates nothing.
void copy_strided(Sizes shape, std::size_t element_size, const void* from, Sizes from_strides,
                  void* to, Sizes to_strides);

}  // namespace lamina
