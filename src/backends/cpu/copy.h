// Copies between any two layouts. Concat, Pad and every change of layout are made of these.
#pragma once

#include "backends/cpu/kernels/kernels.h"
#include "backends/cpu/kernels/moves.h"
#include "backends/cpu/tasks.h"
#include "ops/pad.h"
#include "runtime/layout.h"
#include "runtime/plan.h"

namespace lamina::cpu {

/// The part of a tensor that starts `index` along an axis.
Placement advanced(Placement placement, size_t axis, int64_t index, DType dtype);

class Copy {
 public:
  /// The tensor is not empty, and the two places share no element.
  Copy(const Kernels& kernels, const TensorType& type, const Placement& from, const Placement& to);

  void operator()(const Frame& frame) const;

 private:
  void cut_into_pieces();

  Address from_;
  Address to_;
  int64_t element_size_;
  Mover move_;
  /// The three axes that the kernel takes, in pieces, and the others.
  MoveBox box_;
  Pieces planes_;
  Pieces rows_;
  Pieces columns_;
  std::vector<MoveAxis> outer_;
  int64_t outer_count_ = 1;
};

/// The copies, in order, that pad `from` into `to`. `filler` holds the constant mode's element.
std::vector<Copy> padding_copies(const Kernels& kernels, const TensorType& type, Placement from,
                                 const Placement& to, std::span<const PadAmount> amounts,
                                 PadMode mode, Address filler);

}  // namespace lamina::cpu
