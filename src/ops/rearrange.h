// Operators that move elements in ways that no view can describe.
#pragma once

#include "graph/graph.h"
#include "ops/operator.h"

namespace lamina {

class Concat final : public Operator {
 public:
  explicit Concat(const Node& node);

  std::vector<TensorType> infer(const Arguments& inputs) const override;
  void run(const Arguments& inputs, const Arguments& outputs) const override;

  /// Counted from the end if negative.
  int64_t axis = 0;
};

/// A copy over `shape`, which splits the axes of both tensors further.
struct StridedCopy {
  Shape shape;
  Strides from;
  Strides to;
};

/// An operator that is one strided copy of its first input: DepthToSpace, SpaceToDepth and Tile.
class CopyOperator : public Operator {
 public:
  /// For an input and an output that lie at these strides.
  virtual StridedCopy copy(const Arguments& inputs, Sizes from, Sizes to) const = 0;

  void run(const Arguments& inputs, const Arguments& outputs) const final;
};

}  // namespace lamina
