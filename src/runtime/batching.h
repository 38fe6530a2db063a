// Runs the frames of many streams in as few batches as is safe.
#pragma once

#include "runtime/independence.h"
#include "runtime/memo.h"

namespace lamina {

/// Any number of threads may use it at once.
class Batcher {
 public:
  explicit Batcher(const StreamModel& model) : model_(model) {}

  /// The outputs for each set of inputs, as if it had run alone. An error names its stream.
  std::vector<Tensors> run(std::span<const Tensors> inputs) const;

 private:
  /// The inputs of streams whose shapes are equal.
  using Group = std::vector<const Tensors*>;

  /// Empty if the group must run one by one.
  std::vector<Tensors> run_as_batch(const Group& group) const;

  const StreamModel& model_;
  Memo<std::optional<StackAxes>> proofs_;
};

}  // namespace lamina
