// Operators that read or write at indices that a tensor holds.
#pragma once

#include "graph/graph.h"
#include "ops/operator.h"

namespace lamina {

/// How indices address the data.
struct Addressing {
  enum class Kind {
    /// Each index picks a whole slice along `axis`.
    slices,
    /// Each index picks one element: the one at the index's own position, but for `axis`.
    elements,
    /// The last axis of the indices holds tuples, which address the data from `axis` on. The two
    /// share the axes before that.
    tuples
  };

  Addressing(const Node& node, Kind given);

  /// The shape of all that is addressed.
  Shape shape(const Fact& data, const Fact& indices) const;

  Kind kind;
  /// Counted from the end if negative.
  int64_t axis;
};

/// Gather, GatherElements and GatherND. Inputs: data, indices.
class Gather final : public Operator {
 public:
  Gather(const Node& node, Addressing::Kind kind) : addressing(node, kind) {}

  std::vector<TensorType> infer(const Arguments& inputs) const override;
  void run(const Arguments& inputs, const Arguments& outputs) const override;

  Addressing addressing;
};

/// ScatterElements and ScatterND. Inputs: data, indices, updates. Where indices repeat and nothing
/// reduces them, the last wins.
class Scatter final : public Operator {
 public:
  enum class Reduction { none, add, multiply, maximum, minimum, mean };

  Scatter(const Node& node, Addressing::Kind kind);

  std::vector<TensorType> infer(const Arguments& inputs) const override;
  void run(const Arguments& inputs, const Arguments& outputs) const override;

  Addressing addressing;
  Reduction reduction;
};

}  // namespace lamina
