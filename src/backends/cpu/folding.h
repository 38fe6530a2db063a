// A tensor seen as [outer, length, inner], for operators that sum over the middle.
#pragma once

#include "backends/cpu/lowering.h"
#include "backends/cpu/tasks.h"

namespace lamina::cpu {

class Folding {
 public:
  /// The most sums that are worked on at once.
  static constexpr int64_t kMostSums = 64;

  /// Some of the sums: adjacent ones of one outer index or, with no inner axis, of several.
  struct Batch {
    /// The first's index in [outer, inner].
    int64_t first;
    int64_t count;
    /// Of its first element, in the input and in a dense tensor of the same order.
    int64_t offset;
    int64_t dense_offset;
  };

  /// Reads the value, in its own order if the summed axes are neighbours there.
  Folding(Lowering& lowering, StepBuilder& step, ValueId id, const std::vector<bool>& summed);

  int64_t sums() const { return outer * inner; }
  bool along_rows() const { return inner == 1; }

  int64_t batch_count() const { return (along_rows() ? 1 : outer) * batches_.count(); }
  Batch batch(int64_t index) const;

  /// The batch's elements over a range of the length.
  Strip strip(const Frame& frame, const Batch& batch, Range range) const;

  /// One result for each of the strip's sums.
  void fold(Fold kind, const Strip& strip, float* to) const { fold_(kind, strip, to); }

  /// The length in pieces short enough to stay in cache, and to sum in float without drifting.
  const Pieces& pieces() const { return pieces_; }

  Order order;
  /// Where the summed axes begin and end in `order`.
  size_t first_summed = 0;
  size_t first_inner = 0;
  int64_t outer = 1;
  int64_t length = 1;
  int64_t inner = 1;
  Placement input;

 private:
  decltype(Kernels::fold_rows) fold_;
  int64_t outer_stride_ = 0;
  int64_t length_stride_ = 0;
  Pieces batches_;
  Pieces pieces_;
};

}  // namespace lamina::cpu
