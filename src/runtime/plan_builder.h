// What backends build a plan with.
#pragma once

#include <optional>
#include <string>

#include <algorithm>
#include "ops/facts.h"
#include "runtime/backend.h"
#include "runtime/plan.h"
#include "runtime/program_facts.h"

namespace lamina {

/// Builds one program's plans, one after another. It remembers the last, so that a size which
/// changes only a few values, as a decoder's next token does, costs only their steps.
class PlanBuilder {
 public:
  /// `mover` supplies the copies between layouts. `accelerator` may be null.
  PlanBuilder(const ProgramFacts& facts, const Backend& mover, const Accelerator* accelerator,
              int threads, bool may_fuse);

  /// Starts a plan for the facts as they are now.
  void start();

  const Graph& graph() const { return *facts_.graph(); }
  const Uses& uses() const { return uses_; }
  const Facts& facts() const { return facts_.all(); }
  const Fact& fact(ValueId id) const { return facts()[id]; }
  int threads() const { return threads_; }

  /// Calls `lower`, unless what it added to the last plan still holds and is added again. That must
  /// depend only on the facts of these nodes' values, and on placements.
  void add_or_repeat(std::span<const Node* const> nodes, FunctionRef<void()> lower);

  /// Whether a step may compute several nodes.
  bool may_fuse() const { return may_fuse_; }

  bool is_placed(ValueId id) { return !placements(id).empty(); }

  /// Where the value first was on the host. When first asked for, a known value becomes a constant
  /// of the plan, and one on the device is downloaded.
  Placement placement(ValueId id);

  /// Where the value was written on that side, and then its copies.
  std::span<const Placement> placements(ValueId id, Side side = Side::host);

  Address add_buffer(Buffer buffer);
  const Buffer& buffer(Address address) const { return plan_.buffers[address.buffer]; }

  /// Counts memory that only this plan holds.
  void count_derived(int64_t bytes) { plan_.derived_bytes += bytes; }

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
  Plan finish();

 private:
  /// Where a value was written, and then its copies.
  struct Whereabouts {
    /// Those beyond `count` are the last plan's.
    std::vector<Placement> placements;
    /// On a device, the size of each one's buffer, which a step may copy whole.
    std::vector<int64_t> buffer_sizes;
    std::size_t count = 0;
    /// Whether one differs from the last plan's.
    bool moved = false;
    /// Its place in the `consulted` of the last fragment that looked at it.
    std::size_t consulted_at = 0;
  };

  /// What some nodes added to a plan.
  struct Fragment {
    int64_t plan_number = -1;
    std::size_t node_count = 0;
    std::size_t first_buffer = 0;
    /// The slots whose placements it looked at, and how many each had.
    std::vector<std::pair<int, std::size_t>> consulted;
    std::vector<int> placed;
    std::vector<Buffer> buffers;
    std::vector<std::shared_ptr<const Step>> steps;
    int64_t derived_bytes = 0;
  };

  /// Each value has two whereabouts, one for each side.
  static int slot_of(ValueId id, Side side) { return 2 * id + (side == Side::device ? 1 : 0); }

  void deliver(int64_t output);
  void note_device_use();
  bool still_holds(const Fragment& fragment, std::span<const Node* const> nodes) const;
  void record(Fragment& fragment, FunctionRef<void()> lower);
  int64_t bytes_of(ValueId id) const { return fact(id).size() * size_of(fact(id).dtype); }

  const ProgramFacts& facts_;
  const Uses uses_;
  const Backend& mover_;
  const Accelerator* accelerator_;
  int threads_;
  bool may_fuse_;
  Plan plan_;
  int64_t plan_number_ = 0;
  /// By slot.
  std::vector<Whereabouts> values_;
  /// By first node.
  std::vector<Fragment> fragments_;
  Fragment* recording_ = nullptr;
};

/// Collects what one step touches. A kernel may use only the addresses that come through here.
class StepBuilder {
 public:
  /// A step that computes a node.
  StepBuilder(PlanBuilder& builder, std::string_view backend, const Node& node);

  /// A step that the engine adds, unless it is then given nodes.
  StepBuilder(PlanBuilder& builder, std::string_view backend);

  void computes(const Node& node);

  Address read(ValueId id, Placement placement);
  Address write(ValueId id, Placement placement);
  Address use(Address workspace);

  /// Asks for this much scratch for each thread.
  void need_scratch(int64_t bytes) { step_.scratch_bytes = std::max(step_.scratch_bytes, bytes); }

  /// Says that the kernel does this many times fewer operations than the plain definition.
  void save_work(double factor) { step_.saving = factor; }

  void finish(std::string kernel, Kernel run, Side side = Side::host);

 private:
  PlanBuilder& builder_;
  Step step_;
};

}  // namespace lamina
