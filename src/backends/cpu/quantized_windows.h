// Finds the inputs of each output of a window over bytes. A matrix is the case of one tap.
#pragma once

#include "backends/cpu/kernels/quantized.h"
#include "backends/cpu/lowering.h"
#include "backends/cpu/tasks.h"

namespace lamina::cpu {

class ByteWindows {
 public:
  /// Over an image, with a row for each pixel of the result.
  ByteWindows(Lowering& lowering, StepBuilder& step, ValueId image, const Geometry& geometry);

  /// Over the rows of all the matrices of a tensor.
  ByteWindows(Lowering& lowering, StepBuilder& step, ValueId matrices);

  int64_t rows() const { return batch_ * geometry_.output_pixels(); }
  int64_t taps() const { return geometry_.taps(); }
  int64_t channels() const { return channels_; }
  bool is_signed() const { return is_signed_; }

  /// What `visit` takes from the start of the thread's scratch.
  int64_t table_bytes() const { return round_up(taps() * sizeof(void*), os::kAlignment); }

  /// Set if each row of the result comes from the same row of the input alone.
  const Pixels* plain_rows() const { return is_plain_ ? &input_ : nullptr; }

  /// Cuts the rows into runs that meet padding with the same taps. `row` counts from `rows.first`.
  void visit(const Frame& frame, int thread, Range rows,
             FunctionRef<void(int64_t row, const ByteWindow& window)> work) const;

 private:
  void become_one_line(int64_t rows);

  Geometry geometry_;
  int64_t batch_ = 1;
  int64_t channels_;
  bool is_signed_;
  bool is_plain_ = false;
  Pixels input_;
};

}  // namespace lamina::cpu
