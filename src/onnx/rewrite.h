// The edits that an upgrade or an expansion makes to one node and its surroundings.
#pragma once

#include <cstdint>
#include <span>
#include <string>
#include <vector>

#include "onnx/adapters.h"
#include "onnx/draft.h"

namespace lamina::onnx {

/// Whether an integer attribute of that name holds an element type.
bool names_a_type(std::string_view attribute);

/// Rebuilds a draft's list of nodes, one at a time.
class Rewrite {
 public:
  explicit Rewrite(Draft& draft);

  /// Makes the node current. `finish` puts it into the graph with those that were added around it.
  void start(Node current);
  void finish();

  const Graph& graph() const { return draft_.graph; }
  bool is_used(ValueId id) const { return uses_.is_output(id) || !uses_.readers(id).empty(); }
  /// Whether float32 is the only floating type that any value can have.
  bool only_float32() const { return only_float32_; }

  /// Throws `InvalidModel` if the node lacks it.
  ValueId input(std::size_t index) const;
  void set_input(std::size_t index, ValueId id);

  /// `role` is for the name of the new value.
  ValueId constant(const std::string& role, Tensor tensor);
  ValueId integers(const std::string& role, const std::vector<std::int64_t>& list);
  /// A scalar of the floating type that `data` has.
  ValueId scalar_like(ValueId data, const std::string& role, float value);
  /// A value that planning computes from the types and shapes of the inputs.
  ValueId from_shapes(const std::string& role, std::vector<ValueId> inputs, ShapeFunction function);
  /// The data with its axes in the order that a value from `from_shapes` lists.
  ValueId permute(ValueId data, ValueId order);
  /// The data in that shape, where a zero means zero.
  ValueId reshape(ValueId data, ValueId shape);

  /// Adds a node before the current one, and gives its output or outputs.
  ValueId before(const std::string& type, std::vector<ValueId> inputs, Attributes attributes = {});
  std::vector<ValueId> before(std::size_t outputs, const std::string& type,
                              std::vector<ValueId> inputs, Attributes attributes = {});
  /// Passes that output of the current node through a new one, as the first of its inputs.
  void after(std::size_t output, const std::string& type, ValueId second_input,
             Attributes attributes = {});

  /// Has the added nodes write the current one's outputs in place of these results of theirs.
  /// The current node goes, or stays to be refused if an output without a result is needed.
  void replace(std::span<const ValueId> results);

  /// Undoes the additions, and makes the node one that Lamina lacks: "TYPE with WHAT". So it is
  /// refused together with all such nodes, and only if an output needs it.
  void refuse(std::string_view what);

  Node node;

 private:
  Node sibling(const std::string& name, const std::string& type) const;

  Draft& draft_;
  Uses uses_;
  bool only_float32_;
  std::vector<Node> preceding_;
  bool is_replaced_ = false;
  std::vector<Node> following_;
};

}  // namespace lamina::onnx
