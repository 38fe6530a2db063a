// The kernel behind every copy. It goes by the size of an element, whatever its type.
#pragma once

#include <cstddef>
#include <cstdint>

#include "backends/cpu/isa.h"

namespace lamina::cpu {

/// One axis of a copy. Its strides count elements.
struct MoveAxis {
  int64_t size = 1;
  int64_t from = 0;
  int64_t to = 0;
};

/// Vectors do the work if the columns are adjacent in the result and, in the source, either they
/// are adjacent, or they are all one element, or the rows are adjacent.
struct MoveBox {
  MoveAxis planes;
  MoveAxis rows;
  MoveAxis columns;
};

/// The box is not empty, and should fit the cache unless its columns are adjacent on both sides.
using Mover = void (*)(const std::byte* from, std::byte* to, const MoveBox& box);

Mover mover_for(Isa isa, std::size_t element_size);

}  // namespace lamina::cpu
