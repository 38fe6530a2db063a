// The attributes of If, Loop, Scan and SequenceMap. Running them is the runtime's work.
#pragma once

#include "graph/graph.h"
#include "ops/operator.h"

namespace lamina {

/// Is never part of a plan.
class ControlFlow : public Operator {
 public:
  std::vector<TensorType> infer(const Arguments& inputs) const final;
  void run(const Arguments& inputs, const Arguments& outputs) const final;
};

/// One output of an If. Inputs: the condition, the value if it holds, and the value if not.
class Merge final : public ControlFlow {
 public:
  Need need(std::size_t input) const override {
    return input == 0 ? Need::elements_for_shape : Need::elements;
  }
};

/// Reads a condition. Throws `InvalidInput` unless it is one bool.
bool is_true(const Tensor& condition, std::string_view name);

/// Runs a body again and again. The last `captures` inputs of the node go to the body as they are.
class Repetition : public ControlFlow {
 public:
  std::shared_ptr<const Graph> body;
  int64_t captures;

 protected:
  explicit Repetition(const Node& node);
};

/// Inputs: the most trips and the first condition (both optional), then the states.
/// The body takes the trip's number, the condition and the states. It gives the condition, the
/// states, and one item of each further output.
class Loop final : public Repetition {
 public:
  explicit Loop(const Node& node);

  int64_t states;
};

/// Inputs: the states, then the tensors to scan. The body takes the states and a slice of each
/// tensor. It gives the states, and a slice of each further output.
class Scan final : public Repetition {
 public:
  struct Track {
    int64_t axis = 0;
    bool reversed = false;
  };

  explicit Scan(const Node& node);

  int64_t states;
  std::vector<Track> inputs;
  std::vector<Track> outputs;
};

/// The body takes an item of each input that is a sequence, and the others whole.
class SequenceMap final : public Repetition {
 public:
  explicit SequenceMap(const Node& node);
};

}  // namespace lamina
