// A convolution or matrix product on the staged kernels, up to its sums.
#pragma once

#include "backends/cpu/lookahead.h"
#include "backends/cpu/staged_inputs.h"

namespace lamina::cpu {

/// The layout of the inputs and the size of the tasks that should be quickest for a shape.
struct StagedPlan {
  static StagedPlan choose(const Lowering& lowering, const StagedKernels& kernels,
                           const StagedShape& shape);

  StagedInputs inputs;
  Pieces rows;
  /// An estimate, as in `ConvChoice`.
  double cycles = 0;
};

/// A constant whose weight for a group, a column and a term is element
/// `group group_stride + column column_stride + terms()[term]`. Terms run through each tap's depth
/// in turn.
struct StagedWeight {
  Tensor tensor;
  int64_t group_stride;
  int64_t column_stride;
  FunctionRef<std::vector<int64_t>()> terms;
};

class StagedProduct {
 public:
  /// Adjacent pixels of the result, or rows, for some columns that are counted through all groups.
  struct Result {
    /// Floats or int32, which may be overwritten. A row has `StagedBlock::kSide`.
    void* sums;
    Range rows;
    Range columns;
    /// How far on the thread's next results lie.
    int64_t rows_ahead;
    int64_t columns_ahead;
    /// Room for as many floats.
    float* spare;
  };

  /// Unsigned weights are made signed by taking 128 from each.
  StagedProduct(Lowering& lowering, StepBuilder& step, const StagedKernels& kernels,
                const StagedShape& shape, const Pixels& input, const StagedWeight& weight);

  /// `zero` is taken from each input that is a byte, and stands for padding.
  void operator()(const Frame& frame, int zero, FunctionRef<void(const Result&)> finish) const;

 private:
  struct Scratch;

  int64_t panel_bytes() const { return std::ssize(steps_) * kernels_->step_bytes(); }
  int64_t weight_bytes() const { return groups_ * panels_ * panel_bytes(); }

  template <class T>
  void pack(const StagedWeight& weight, std::byte* to, Team& team) const;

  void run_task(const Frame& frame, int64_t task, Scratch& scratch, int zero,
                FunctionRef<void(const Result&)> finish) const;

  const StagedKernels* kernels_;
  StagedPlan plan_;
  int threads_;
  int64_t groups_;
  int64_t depth_;
  int64_t columns_;
  int64_t panels_;
  int64_t run_bytes_;
  std::vector<int64_t> steps_;
  Pieces panel_ranges_;
  /// Whether the weights leave the cache between one block of rows and the next.
  bool streams_;
  Pixels input_;
  /// Of each of its elements.
  int64_t input_bytes_;
  InputLookahead lookahead_;
  /// All panels, and then for bytes the sum of each of their columns.
  Address weights_;
};

}  // namespace lamina::cpu
