// What backends build a plan with.
#pragma once

#include <optional>
#include <string>

#include "ops/facts.h"
#include "runtime/backend.h"
#include "runtime/plan.h"

namespace lamina {

class PlanBuilder {
 public:
  /// `mover` supplies the copies between layouts.
  PlanBuilder(std::shared_ptr<const Graph> graph, const Facts& facts, const Backend& mover,
              int threads, bool may_fuse);

  const Graph& graph() const { return *plan_.graph; }
  const Facts& facts() const { return facts_; }
  const Fact& fact(ValueId id) const { return facts_[id]; }
  int threads() const { return plan_.threads; }

  /// Whether a step may compute several nodes.
  bool may_fuse() const { return may_fuse_; }

  bool is_placed(ValueId id) const { return !placements_[id].empty(); }

  /// Where the value was written. A known value becomes a constant of the plan when first asked
  /// for.
  Placement placement(ValueId id);

  /// Says where a value will be, such as inside another.
  Placement place(ValueId id, Placement placement);

  /// Places the value in a new buffer. The strides must leave no gaps.
  Placement allocate(ValueId id, Strides strides);

  /// A buffer that lives from the first step that touches it to the last.
  Address temporary(int64_t bytes);

  Address constant(std::shared_ptr<const void> elements, int64_t bytes);

  /// The value in a layout that `accept` likes. If it is in none yet, a copy to `strides` is added,
  /// which later readers share.
  Placement laid_out(ValueId id, FunctionRef<bool(const Strides&)> accept, Strides strides);
  Placement dense(ValueId id);

  /// Adds a step that copies the value. `from` may stretch it to a larger shape.
  void add_copy(ValueId id, const Shape& shape, const Placement& from, const Placement& to);

  void add_step(Step step);

  /// Sees that each output ends up in the caller's buffer, and lays out the arena.
  Plan finish() &&;

 private:
  Address add_buffer(Buffer buffer);
  int64_t bytes_of(ValueId id) const { return fact(id).size() * size_of(fact(id).dtype); }

  const Facts& facts_;
  const Backend& mover_;
  bool may_fuse_;
  Plan plan_;
  /// For each value, where it was written and then its copies.
  std::vector<std::vector<Placement>> placements_;
};

/// Collects what one step touches. A kernel may use only the addresses that come through here.
class StepBuilder {
 public:
  /// A step that computes a node.
  StepBuilder(PlanBuilder& builder, std::string_view backend, const Node& node);

  /// A step that the engine adds, unless it is then given nodes.
  StepBuilder(PlanBuilder& builder, std::string_view backend);

  void computes(const Node& node);

  Address read(ValueId id, const Placement& placement);
  Address write(ValueId id, const Placement& placement);
  Address use(Address workspace);

  /// Asks for this much scratch for each thread.
  void need_scratch(int64_t bytes) { step_.scratch_bytes = bytes; }

  void finish(std::string kernel, Kernel run);

 private:
  PlanBuilder& builder_;
  Step step_;
};

}  // namespace lamina
