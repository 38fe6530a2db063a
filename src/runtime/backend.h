// What a backend provides.
#pragma once

#include <memory>
#include <optional>
#include <span>
#include <string_view>
#include <vector>

#include "ops/facts.h"
#include "passes/passes.h"
#include "runtime/accelerator.h"
#include "runtime/ceilings.h"
#include "runtime/plan.h"

namespace lamina {

class PlanBuilder;

/// One serves a session, and all its threads.
class Backend {
 public:
  virtual ~Backend() = default;

  /// Text that lives as long as the program.
  virtual std::string_view name() const = 0;

  /// Asked again for each new shape, so the answer may depend on sizes. It must stay true of a
  /// node that the backend's own passes rewrote.
  virtual bool supports(const Graph& graph, const Node& node, const Facts& facts) const = 0;

  /// The rewrites that it wants for its nodes, in order. Without `fuse`, none may merge nodes.
  virtual std::vector<Pass> passes(bool fuse) const = 0;

  /// Adds the steps for a run of nodes that it supports, and places their outputs. It sees them
  /// together so that one node's layout or kernel can serve the next.
  virtual void compile(std::span<const Node* const> partition, PlanBuilder& builder) const = 0;

  /// Its own form of an `EagerOperator`, which runs between two plans, or null if it has none.
  virtual std::shared_ptr<const Operator> eager_kernel(const Node& /*node*/) const {
    return nullptr;
  }

  /// Whether its passes rely on every size of the inputs, so that each needs its own program.
  virtual bool serves_one_size() const { return false; }

  /// Whether it computes in scaled integers. A node that falls back then changes the results.
  virtual bool is_in_integers() const { return false; }

  /// Null if it works in host memory.
  virtual const Accelerator* accelerator() const { return nullptr; }

  /// A kernel that moves a tensor from one layout to another, in host memory.
  virtual Kernel copy(const TensorType& type, const Placement& from, const Placement& to) const = 0;

  // The rest is for reports.

  /// Whether its kernel for this node can apply an epilogue.
  virtual bool takes_epilogue(const Node& /*node*/) const { return false; }

  /// Measures its device. Nothing stands for the processor at its best.
  virtual std::optional<Ceilings> ceilings(int /*threads*/) const { return std::nullopt; }
};

/// Plain kernels for every operator, one step a node.
std::shared_ptr<const Backend> make_reference_backend();

}  // namespace lamina
