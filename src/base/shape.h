// Arithmetic on shapes and strides.
#pragma once

#include <cstdint>
#include <optional>
#include <span>
#include <string>

#include "lamina/tensor.h"

namespace lamina {

using std::int64_t;
using Sizes = std::span<const int64_t>;

/// Limits far above any real model's. They keep every product of sizes within 64 bits.
constexpr int kMaxRank = 32;
constexpr int64_t kMaxElements = int64_t{1} << 40;

constexpr int64_t divide_up(int64_t a, int64_t b) {
  return (a + b - 1) / b;
}

constexpr int64_t round_up(int64_t a, int64_t multiple) {
  return divide_up(a, multiple) * multiple;
}

/// Throws `InvalidInput` for a negative size or a shape past the limits.
void check_shape(Sizes shape);

/// The product of the sizes of a checked shape.
int64_t element_count(Sizes shape);

Strides dense_strides(Sizes shape);

/// Whether the strides are row-major without gaps. Those of axes of size one do not matter.
bool is_dense(Sizes shape, Sizes strides);

/// The shape that both stretch to under NumPy's rules, if there is one.
std::optional<Shape> broadcast(Sizes a, Sizes b);

/// Whether `from` stretches to exactly `to`.
bool broadcasts_into(Sizes from, Sizes to);

/// Strides that read an array as if it were stretched to `to`: zero along stretched axes.
Strides broadcast_strides(Sizes shape, Sizes strides, Sizes to);

/// Steps an index to the next in row-major order. After the last it gives false, and all zeros.
bool next_index(std::span<int64_t> index, Sizes shape);

int64_t offset_of(Sizes index, Sizes strides);

/// Such as "[1,3,224,224]".
std::string to_string(Sizes shape);

}  // namespace lamina
