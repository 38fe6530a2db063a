// A plan: everything about running a graph on inputs of one shape, decided in advance.
#pragma once

#include <any>
#include <functional>
#include <memory>
#include <numeric>
#include <span>
#include <string>
#include <vector>

#include "base/thread_pool.h"
#include "graph/graph.h"
#include "ops/operator.h"

namespace lamina {

class Accelerator;
class DeviceContext;

/// A place in one of a plan's buffers. It becomes a pointer only in a run.
struct Address {
  int buffer = -1;
  /// In bytes.
  int64_t offset = 0;

  bool operator==(const Address&) const = default;
};

/// Where a tensor's elements lie. Its layout is nothing but these strides, in ONNX's axis order.
struct Placement {
  Address address;
  Strides strides;

  bool operator==(const Placement&) const = default;
};

struct Buffer {
  enum class Role { arena, input, output, constant };

  Role role = Role::arena;
  int64_t bytes = 0;
  /// The offset in the arena, or the number of the input or output.
  int64_t position = 0;
  /// A constant's memory.
  std::shared_ptr<const void> elements;

  Side side = Side::host;
  /// The type that the elements have, which may be narrower than their value's. On the host it is
  /// set only then.
  DType stored = DType::undefined;

  // The rest is for a device's buffers.
  /// Whether kernels may read it a vector at a time. A caller's tensor has no padding for that.
  bool is_padded = false;
  /// In the arena: its place in `Plan::device_blocks`.
  int block = -1;
};

/// For a run whose inputs or outputs are on the device. Those have no pointer.
struct Residence {
  std::span<const Tensor> inputs;
  /// The run makes the outputs that stay there.
  std::span<Tensor> outputs;
};

/// What a kernel sees of the run that it is part of.
struct Frame {
  template <class T>
  T* at(Address address) const {
    return reinterpret_cast<T*>(buffers[address.buffer] + address.offset);
  }

  /// The scratch that the step asked for, aligned to a cache line.
  template <class T>
  T* scratch(int thread) const {
    return reinterpret_cast<T*>(first_scratch + thread * scratch_stride);
  }

  std::span<std::byte* const> buffers;
  std::byte* first_scratch;
  int64_t scratch_stride;
  Team& team;
  DeviceContext* device = nullptr;
  Residence residence;
  /// Integer kernels add how many values they clamped.
  mutable int64_t saturations = 0;
};

using Kernel = std::function<void(const Frame&)>;

/// A value as one step reads or writes it.
struct Binding {
  ValueId value = kNoValue;
  TensorType type;
  Placement placement;
};

struct Step {
  std::string kernel;
  std::string_view backend;
  /// Indices into `Model::file_nodes`. Empty for a copy that the engine added.
  std::vector<int> origins;
  std::vector<Binding> inputs;
  std::vector<Binding> outputs;
  /// The other buffers that it touches, such as packed weights.
  std::vector<int> workspaces;
  /// For each thread.
  int64_t scratch_bytes = 0;
  /// By the operators' plain definitions.
  double flops = 0;
  /// How many times fewer the kernel really does, by a method such as Winograd's.
  double saving = 1;
  /// Empty for a view, which has nothing to do.
  Kernel run;
  /// A step of the device only records commands. So do the copies to it and from it.
  Side side = Side::host;
  /// The backend's own account of it, if it gives one.
  std::any detail;

  template <class Visitor>
  void for_each_buffer(const Visitor& visit) const {
    for (const auto* bindings : {&inputs, &outputs}) {
      for (const Binding& binding : *bindings) {
        visit(binding.placement.address.buffer);
      }
    }
    for (const int buffer : workspaces) {
      visit(buffer);
    }
  }
};

/// Immutable once built. Its inputs and outputs are dense and row-major.
struct Plan {
  /// The memory that a run needs beside its inputs, outputs and constants.
  int64_t working_bytes() const { return arena_bytes + threads * scratch_bytes; }
  int64_t device_bytes() const {
    return std::accumulate(device_blocks.begin(), device_blocks.end(), int64_t{0});
  }

  /// The graph that the steps' values belong to.
  std::shared_ptr<const Graph> graph;
  /// Plans for similar sizes share the steps that are the same.
  std::vector<std::shared_ptr<const Step>> steps;
  std::vector<Buffer> buffers;
  std::vector<TensorType> outputs;
  /// The constants that follow from its shapes, and that no other plan shares.
  int64_t derived_bytes = 0;
  int64_t arena_bytes = 0;
  /// The most that a step needs for each thread.
  int64_t scratch_bytes = 0;
  int threads = 1;

  /// Null, and the rest empty, unless a step is the device's.
  const Accelerator* accelerator = nullptr;
  /// The sizes of the buffers that are the device's arena. Each holds one tensor at a time.
  std::vector<int64_t> device_blocks;
  /// Whether only the device touches each input and output, so that it may be there in a run.
  std::vector<bool> device_inputs;
  std::vector<bool> device_outputs;
};

}  // namespace lamina
