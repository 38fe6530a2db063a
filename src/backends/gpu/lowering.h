// What the files that turn nodes into a GPU's steps have in common.
//
// A tensor that a kernel writes has one axis along the lanes of its quads, padded to whole quads;
// for images that is the channels. The padding holds anything. So a thread always writes whole
// words, as it must where halves and bytes cannot be addressed, and readers may take any strides.
#pragma once

#include "backends/gpu/gpu.h"
#include "backends/gpu/weights.h"
#include "ops/registry.h"
#include "runtime/concat_homes.h"
#include "runtime/plan_builder.h"

namespace lamina::gpu {

/// The order of a tensor's axes in memory.
struct Layout {
  /// Row-major, or with the channels last.
  static Layout plain(std::size_t rank);
  static Layout pixels(std::size_t rank);

  /// That in which the strides run, with that axis along the lanes, or else their fastest.
  static Layout like(Sizes shape, Sizes strides, std::optional<int> lane_axis = {});

  Strides strides(Sizes shape) const;
  int64_t elements(Sizes shape) const;

  bool operator==(const Layout&) const = default;

  /// The slowest first.
  Order row_axes;
  /// With `kNoAxis`, each element has a quad to itself.
  int lane_axis = kNoAxis;
};

/// The lowering of one partition.
class Lowering {
 public:
  Lowering(PlanBuilder& plan, Gpu& device, Weights& weights,
           std::span<const Node* const> partition);

  const Fact& fact(ValueId id) const { return builder.fact(id); }
  ArgumentList arguments(const Node& node) const { return {builder.facts(), node.inputs}; }

  /// Has `lower` add the node's steps, unless those of the last plan will do.
  void add_or_repeat(const Node& node, FunctionRef<void()> lower);

  Array array_at(const Placement& placement) const;

  /// Where the value first was on the device. It is uploaded when first asked for.
  Array array(ValueId id);

  /// The value with quads along that axis, or dense. If it is not so yet, a copy is added, which
  /// later readers share.
  Array with_quads(ValueId id, const Layout& layout);
  Array dense(ValueId id);

  /// Places a result: inside the Concat that reads it if it can, else in a buffer of its own.
  Array allocate(ValueId id, const Layout& layout);
  Array allocate_dense(ValueId id);

  /// For a result that is free to have any layout: the one that its readers need, or else
  /// `natural`.
  Layout free_layout(ValueId id, Layout natural) const;

  Array temporary(DType stored, int64_t elements, std::string_view name);
  Array constant(std::shared_ptr<Memory> memory, DType stored, int64_t bytes);

  /// A constant of this plan alone, such as a table that follows from its sizes.
  Array derived(const Tensor& tensor, std::string_view name);

  /// A tensor that the session's graph or an operator holds.
  Array lasting(const Tensor& tensor, std::string_view name);

  /// The last of them is the call itself. If it has more buffers than the device allows, the others
  /// first gather some of those that it reads into one.
  std::vector<Dispatch> compile(Call call);

  /// Adds the step that brings a value to the host.
  void download(ValueId id, Address to);

  PlanBuilder& builder;
  Gpu& gpu;
  Weights& weights;

 private:
  Array upload(ValueId id);
  Array place(ValueId id, const Array& array);
  DType storage_for(ValueId id) const;
  void add_copy(ValueId id, const Array& from, const Array& to, Call call);

  std::map<ValueId, Home> homes_;
};

/// Collects what one step touches, and its dispatches.
class StepWriter {
 public:
  StepWriter(Lowering& lowering, const Node& node);

  /// For a step that the engine adds.
  explicit StepWriter(Lowering& lowering);

  Array read(ValueId id) { return read(id, lowering_.array(id)); }
  Array read(ValueId id, Array array);
  Array write(ValueId id, Array array);

  /// With a stride for each axis of `shape`, which the value broadcasts into.
  Array stretched(ValueId id, Sizes shape);

  /// The node's epilogue, for a walk over the shape of its result.
  Tail tail(const Node& node);

  void add(Call call) { add(lowering_.compile(std::move(call))); }
  void add(std::vector<Dispatch> dispatches);

  /// Binds `fault` for the node, whose second input holds indices. `check` throws for one that is
  /// out of range; it spares the device's report, and so a wait, where they are on the host.
  void guard_indices(Call& call, const Node& node, std::function<void(int64_t)> check);

  void finish(std::string kernel);

 private:
  Lowering& lowering_;
  StepBuilder step_;
  std::vector<int> declared_;
  std::vector<Dispatch> dispatches_;
  Kernel guard_;
};

/// Copies `from` into `to`, which lies in that layout but may start at any lane.
Call copy_call(Sizes shape, const Array& from, const Array& to, const Layout& layout);

/// Copies into row-major order without padding.
Call flatten_call(Sizes shape, const Array& from, const Array& to);

/// Copies a whole buffer of that size to the start of `to`, or without one writes zeros.
Call words_call(const Array* from, const Array& to, int64_t bytes);

/// For a view of the array with more axes: those that `is_new` marks get the stride zero.
Array with_new_axes(Array array, const std::vector<bool>& is_new);

}  // namespace lamina::gpu
