// A node that runs between two plans: a loop, or an operator whose shapes depend on data.
#pragma once

#include <memory>

#include "runtime/context.h"
#include "runtime/program.h"

namespace lamina {

class Executable;

class Interlude {
 public:
  /// The graph has one node.
  Interlude(Graph graph, const Target& target);
  ~Interlude();

  /// An output may share the memory of an input. If the node's branch is not taken, all are no
  /// tensor.
  std::vector<Tensor> run(std::span<const Tensor> inputs, const RunControl& control) const;

 private:
  void compute(Facts& facts, const RunControl& control) const;

  /// A plan of one step, which shows the node to an observer.
  std::shared_ptr<const Plan> describe(const Facts& facts) const;

  /// Null if the node runs on its reference kernel.
  const Backend* backend_;
  std::shared_ptr<const Graph> graph_;
  const Node& node_;
  const Target& target_;
  std::unique_ptr<Executable> body_;
};

}  // namespace lamina
