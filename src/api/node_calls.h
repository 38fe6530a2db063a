// Runs one operator on the caller's buffers, as a plan of one node.
#pragma once

#include <map>

#include "runtime/executable.h"

namespace lamina {

struct NodeCall {
  /// The name is for messages. A view without a type is one that the node leaves out.
  struct Argument {
    std::string name;
    TensorView view;
    bool is_required = false;
  };

  /// For messages.
  std::string name;
  std::string type;
  /// Integers and lists of them.
  Attributes attributes;
  std::vector<Argument> inputs;
  std::vector<Argument> outputs;
};

/// Unlike a runner, it keeps no memory of the size of an input or output. An input whose axes lie
/// densely in any order is read in place, and a dense output is written in place. Any number of
/// threads may use it at once.
class NodeCalls {
 public:
  explicit NodeCalls(Target target) : target_(std::move(target)) {}

  void run(const NodeCall& call);

 private:
  const Executable& executable(const std::string& key, FunctionRef<Graph()> make_graph);
  void run_in_place(const Plan& plan, std::span<const Tensor> inputs,
                    std::span<const Tensor> outputs);

  const Target target_;
  Guarded<std::map<std::string, Executable>> executables_;
  IdleContexts idle_contexts_;
};

}  // namespace lamina
