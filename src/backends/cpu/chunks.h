// Brings a few hundred elements at a time into a form that simple loops take: adjacent, and of a
// type that has arithmetic. They stay in the first-level cache, so this costs far less than a copy
// of the tensor, and one loop serves every layout and type.
#pragma once

#include <array>
#include <vector>

#include "backends/cpu/kernels/moves.h"
#include "backends/cpu/kernels/typed.h"
#include "backends/cpu/tasks.h"
#include "runtime/layout.h"

namespace lamina::cpu {

constexpr int64_t kChunkValues = 1024;

/// Holds a chunk of any type. The spare line keeps several from falling into the same cache sets.
struct alignas(64) ChunkBuffer {
  std::byte bytes[kChunkValues * 8 + 64];
};

/// Reads some axes of a tensor as if they were dense, in a given order.
class ChunkReader {
 public:
  ChunkReader() = default;
  ChunkReader(Isa isa, DType dtype, Sizes shape, Sizes strides, Axes order);

  int64_t size() const { return outer_.empty() ? run_.size : outer_[0].size * outer_[0].to; }

  /// The fastest axis, joined with those that continue it.
  int64_t run_size() const { return run_.size; }
  int64_t run_stride() const { return run_.from; }

  /// Whether all elements are the same one.
  bool is_uniform() const { return outer_.empty() && run_.from == 0; }

  /// Where the element with that index lies, if the first lies at `data`.
  const std::byte* at(const std::byte* data, int64_t index) const;

  /// The elements where they lie if they are adjacent there, or else copied to the buffer.
  const void* read(const std::byte* data, Range range, ChunkBuffer& buffer) const;

 private:
  void copy(size_t level, const std::byte* from, Range range, std::byte* to) const;

  Mover move_ = nullptr;
  int64_t element_size_ = 0;
  MoveAxis run_{1, 1, 1};
  std::vector<MoveAxis> outer_;
};

/// The type in which arithmetic on this one is done. A uint64 keeps its bits, not its order.
DType computed_as(DType dtype);

/// The loops that lead from one type to another. There are none if the bits stay as they are.
class Conversion {
 public:
  Conversion() = default;
  Conversion(Isa isa, DType from, DType to);

  std::span<const ElementLoop> loops() const { return {loops_.data(), count_}; }

  /// Converts a chunk into `to` and gives that, unless there is nothing to do: then gives `from`.
  const void* operator()(const void* from, void* to, int64_t count) const;

 private:
  std::array<ElementLoop, 3> loops_{};
  size_t count_ = 0;
};

}  // namespace lamina::cpu
