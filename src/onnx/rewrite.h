// The edits that an upgrade makes to one node and its surroundings.
#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "onnx/draft.h"

namespace lamina::onnx {

/// Rebuilds a draft's list of nodes, one at a time.
class Rewrite {
 public:
  explicit Rewrite(Draft& draft);

  /// Makes the node current. `finish` puts it into the graph with those that were added around it.
  void start(Node current);
  void finish();

  const Graph& graph() const { return draft_.graph; }
  bool is_used(ValueId id) const { return uses_.is_output(id) || !uses_.readers(id).empty(); }

  /// Throws `InvalidModel` if the node lacks it.
  ValueId input(std::size_t index) const;
  void set_input(std::size_t index, ValueId id);

  /// `role` is for the name of the new value.
  ValueId constant(const std::string& role, Tensor tensor);
  ValueId integers(const std::string& role, const std::vector<std::int64_t>& list);
  /// A scalar of the type that the node's first input has.
  ValueId scalar_like_data(const std::string& role, float value);

  /// Adds a node before the current one, and gives its output.
  ValueId before(const std::string& type, std::vector<ValueId> inputs, Attributes attributes = {});
  /// Passes that output of the current node through a new one, as the first of its inputs.
  void after(std::size_t output, const std::string& type, ValueId second_input);

  Node node;

 private:
  Draft& draft_;
  Uses uses_;
  /// Whether float32 is the only floating type that any value can have.
  bool only_float32_;
  std::vector<Node> following_;
};

}  // namespace lamina::onnx
