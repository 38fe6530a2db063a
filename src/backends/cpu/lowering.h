// What the files that turn nodes into steps have in common.
#pragma once

#include "backends/cpu/kernels/kernels.h"
#include "backends/cpu/weight_cache.h"
#include "base/os.h"
#include "ops/registry.h"
#include "runtime/concat_homes.h"
#include "runtime/layout.h"
#include "runtime/plan_builder.h"

namespace lamina::cpu {

struct StagedKernels;

/// What the backend knows of its processor.
struct Processor {
  Kernels kernels;
  int64_t level2_bytes = 0;
  /// Set if products may round their operands to bfloat16.
  const StagedKernels* bfloat16 = nullptr;
};

/// A float tensor with its channels last: a row of channels for each pixel.
struct Pixels {
  Address address;
  int64_t stride = 0;
};

/// A weight as a kernel reads it.
struct Packing {
  /// Tells this packing from others of the same weight.
  std::string form;
  int64_t floats = 0;
  /// From the dense weight.
  std::function<void(const float* from, float* to, Team& team)> pack;
};

/// The lowering of one partition.
class Lowering {
 public:
  Lowering(PlanBuilder& plan, const Processor& cpu, WeightCache& weights,
           std::span<const Node* const> partition);

  const Fact& fact(ValueId id) const { return builder.fact(id); }
  ArgumentList arguments(const Node& node) const { return {builder.facts(), node.inputs}; }
  StepBuilder start(const Node& node) const { return {builder, "cpu", node}; }

  /// The order in which the value's axes lie where it was written.
  Order order(ValueId id) const;

  /// The order for a result that is free to have any: the caller's if it is an output of the plan,
  /// since that saves a copy, or else `natural`.
  Order free_order(ValueId result, Order natural) const;

  /// Has `lower` add the steps of these nodes, unless those of the last plan will do.
  void add_or_repeat(std::span<const Node* const> nodes, FunctionRef<void()> lower);

  /// Places a result in that order: inside the Concat that reads it if it can, else densely.
  Placement allocate(ValueId id, const Order& order);

  /// Places a result at strides without gaps, in bfloat16 if it is one of `find_narrow_values`.
  Placement allocate_densely(ValueId id, Strides strides);
  bool is_narrow(Address address) const {
    return builder.buffer(address).stored == DType::bfloat16;
  }

  Pixels read_pixels(StepBuilder& step, ValueId id);
  Pixels write_pixels(StepBuilder& step, ValueId id);

  /// A constant is packed once. Any other value is packed in each run, by a step of its own.
  Address packed(StepBuilder& step, ValueId id, const Packing& packing);

  /// Anything else that is made once from a constant. `form` tells it from the constant's other
  /// packings, and must name any second constant that it depends on.
  Address prepared(StepBuilder& step, const Tensor& constant, const std::string& form,
                   int64_t bytes, FunctionRef<void(void* to, Team& team)> make);

  /// The staged kernels for a product of floats with that many multiplications, if there are any.
  const StagedKernels* staged_floats(double multiplications) const;

  /// A block of zeros.
  Address zeros(StepBuilder& step, int64_t bytes);

  PlanBuilder& builder;
  const Processor& processor;
  const Kernels& kernels;

 private:
  WeightCache& weights_;
  std::map<ValueId, Home> homes_;
  std::map<ValueId, ValueId> narrow_;
};

/// A kernel that does arithmetic, and so runs with denormals flushed.
template <class Work>
Kernel flushing(Work work) {
  return [work = std::move(work)](const Frame& frame) {
    const os::FlushDenormals flush;
    work(frame);
  };
}

/// Whether all that the node reads and writes is float32, and none of it empty.
bool is_plain_float(const Node& node, const Facts& facts);

// Each operator's file has a test of whether its kernels take a node, unless they take all or
// `is_plain_float` says it, and the function that adds the node's steps.

bool takes_conv(const Node& node, const Facts& facts);
void lower_conv(Lowering& lowering, const Node& node);

void lower_matmul(Lowering& lowering, const Node& node);

bool takes_pool(const Node& node, const Facts& facts);
void lower_pool(Lowering& lowering, const Node& node);

bool takes_resize(const Node& node, const Facts& facts);
void lower_resize(Lowering& lowering, const Node& node);

bool takes_reduce(const Node& node, const Facts& facts);
void lower_reduce(Lowering& lowering, const Node& node);

void lower_softmax(Lowering& lowering, const Node& node);

bool takes_normalization(const Node& node, const Facts& facts);
void lower_normalization(Lowering& lowering, const Node& node);

void lower_elementwise(Lowering& lowering, const Node& node);

void lower_view(Lowering& lowering, const Node& node);
void lower_concat(Lowering& lowering, const Node& node);
void lower_rearrangement(Lowering& lowering, const Node& node);

bool takes_pad(const Node& node, const Facts& facts);
void lower_pad(Lowering& lowering, const Node& node);

}  // namespace lamina::cpu
