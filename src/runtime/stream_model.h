// What the parts of streaming need to know of a model.
#pragma once

#include <span>
#include <string>
#include <vector>

#include "ops/facts.h"
#include "runtime/executable.h"

namespace lamina {

/// One for each input of the graph, or for each output, in order.
using Tensors = std::vector<Tensor>;

struct StreamInput {
  static constexpr int kNoOutput = -1;

  bool is_state() const { return output != kNoOutput; }

  ValueInfo info;
  /// The output that becomes this input in the next frame.
  int output = kNoOutput;
  /// How many samples of the last axis go before each frame.
  int64_t context = 0;
};

class StreamModel {
 public:
  /// Refers to the graph and to its executable.
  StreamModel(const Graph& graph, const Executable& executable, std::vector<StreamInput> inputs);

  const Graph& graph() const { return graph_; }
  const Executable& executable() const { return executable_; }
  const std::vector<StreamInput>& inputs() const { return inputs_; }
  bool is_result(std::size_t output) const { return results_[output]; }

  /// Whether it is a few numbers that a shape or a branch depends on, such as a sample rate.
  bool is_setting(std::size_t input, const Tensor& tensor) const;

  /// The facts of the constants and of these inputs, of which only settings need elements.
  Facts first_facts(std::span<const Tensor> inputs) const;

  /// Equal for inputs that have the same `first_facts`.
  std::string key_of(std::span<const Tensor> inputs) const;

 private:
  const Graph& graph_;
  const Executable& executable_;
  std::vector<StreamInput> inputs_;
  std::vector<bool> results_;
  std::vector<bool> deciding_;
};

/// Adds the facts of the node's outputs. False if it is in a branch that is not taken, or if only a
/// run could tell.
bool evaluate_if_known(const Node& node, Facts& facts);

}  // namespace lamina
