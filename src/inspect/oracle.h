// Computes values of a file's own graph on demand, with reference kernels.
#pragma once

#include <map>
#include <memory>
#include <optional>
#include <span>
#include <vector>

#include "runtime/executable.h"

namespace lamina {

/// How some values follow from those that an oracle holds.
struct Derivation {
  /// The nodes that ran, as indices into their graph, in order.
  std::vector<int> nodes;
  /// All that they read and wrote. A value of which only the shape counted has no elements.
  std::map<ValueId, Fact> facts;
};

/// It holds the values that it is given, and derives any other from the nearest of those. So it
/// needs to know nothing of what a pass did: a step's inputs are where the derivation of its
/// outputs stops.
class Oracle {
 public:
  /// Gives what a node is to read in place of a tensor, which an earlier one may have computed.
  using Disturbance =
      FunctionRef<Tensor(const Node&, std::size_t input, const Tensor&, bool is_computed)>;

  /// The graph has its operators bound, and outlives the oracle.
  explicit Oracle(const Graph& graph);

  const Graph& graph() const { return graph_; }

  /// It lets go of the value once all that follows from it is held too.
  void hold(ValueId id, const Tensor& tensor);

  /// What a backend kept in float32 of a held value of 16 bits. Later steps may read either.
  void hold_unrounded(ValueId id, const Tensor& tensor);

  /// Nothing if one of the values depends on a random draw. Throws what a reference kernel throws.
  std::optional<Derivation> derive(std::span<const ValueId> ids);

  /// Runs the same nodes again, on other numbers.
  Derivation replay(Derivation derivation, Disturbance disturb);

  /// Puts what a backend kept in the place of the held values. It runs nothing.
  Derivation unrounded(Derivation derivation) const;

 private:
  enum class Knowledge : std::uint8_t { nothing, shape, elements };

  struct Demand {
    ValueId id;
    Knowledge knowledge;
  };

  std::vector<Demand> demands_of(const Node& node, Knowledge wanted, const Derivation& sofar) const;
  void run(const Node& node, Facts inputs, Derivation& derivation);
  const Executable& body_of(const Node& loop);
  void let_go();

  const Graph& graph_;
  const Uses uses_;
  Facts facts_;
  std::vector<Knowledge> knowledge_;
  std::vector<bool> was_held_;
  std::map<ValueId, Tensor> unrounded_;
  int64_t bytes_since_letting_go_ = 0;
  std::map<const Node*, Executable> bodies_;
};

}  // namespace lamina
