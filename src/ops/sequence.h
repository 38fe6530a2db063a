// Sequences and optionals. A sequence is a tensor of tensors. An optional is its value, or no
// tensor.
#pragma once

#include <span>

#include "graph/graph.h"
#include "ops/view.h"

namespace lamina {

/// Takes or gives a sequence or an optional. No plan holds those, so it always runs between plans.
class ContainerOperator : public EagerOperator {};

/// Whether a value of this type is a sequence or no tensor at all.
constexpr bool is_container(DType dtype) {
  return dtype == DType::sequence || dtype == DType::undefined;
}

/// Throws `InvalidInput` if it is a container.
void expect_tensor(const Fact& fact);

/// Throws `InvalidInput` unless it is a sequence whose elements are known.
std::span<const Tensor> items_of(const Fact& sequence);

/// Counts a position in a sequence from the start. Throws `InvalidInput` unless it is below `end`.
int64_t resolve_position(int64_t position, int64_t length, int64_t end);

/// Joins at least one tensor along an axis, which may be a new one and is then counted among those
/// of the result.
Tensor join_tensors(std::span<const Tensor> items, int64_t axis, bool new_axis);

/// `count` places along an axis. One place may lose its axis.
Tensor slice_tensor(const Tensor& tensor, int64_t axis, int64_t start, int64_t count,
                    bool keep_axis);

/// How SplitToSequence cuts a tensor. Inputs: data, the size of all parts or of each (optional).
struct Splitting {
  explicit Splitting(const Node& node);

  /// Where each part starts, and then where the last ends.
  Shape bounds(const Arguments& inputs) const;

  int64_t axis;
  bool keep_axis;
};

/// One item of a SplitToSequence, without the sequence.
class SplitItem final : public ViewOperator {
 public:
  SplitItem(const Node& split, int64_t position) : splitting_(split), position_(position) {}

  Need need(std::size_t input) const override;
  std::vector<TensorType> infer(const Arguments& inputs) const override;
  std::optional<View> view(const Arguments& inputs, Sizes strides, std::size_t output,
                           Sizes shape) const override;

 private:
  /// The item's start and end.
  std::pair<int64_t, int64_t> range(const Arguments& inputs) const;

  Splitting splitting_;
  int64_t position_;
};

}  // namespace lamina
