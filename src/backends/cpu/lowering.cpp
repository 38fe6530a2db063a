#include "backends/cpu/lowering.h"

#include <algorithm>
#include <cstring>

#include "backends/cpu/copy.h"
#include "backends/cpu/kernels/staged.h"
#include "backends/cpu/narrow_values.h"
#include "base/allowance.h"

namespace lamina::cpu {

Lowering::Lowering(PlanBuilder& plan, const Processor& cpu, WeightCache& weights,
                   std::span<const Node* const> partition)
    : builder(plan),
      processor(cpu),
      kernels(cpu.kernels),
      weights_(weights),
      homes_(find_concat_homes(partition, plan.facts())) {
  if (cpu.bfloat16 != nullptr && plan.may_fuse()) {
    narrow_ = find_narrow_values(*this, partition);
  }
}

Order Lowering::order(ValueId id) const {
  return order_of(fact(id).shape, builder.placement(id).strides);
}

Order Lowering::free_order(ValueId result, Order natural) const {
  const bool is_output = std::ranges::count(builder.graph().outputs, result) > 0;
  return is_output ? row_major(natural.size()) : std::move(natural);
}

void Lowering::add_or_repeat(std::span<const Node* const> nodes, FunctionRef<void()> lower) {
  // A place inside a Concat depends on the sizes of other nodes, and so does being narrow.
  const auto is_narrow_value = [&](ValueId id) { return narrow_.contains(id); };
  const auto depends = [&](ValueId id) { return homes_.contains(id) || is_narrow_value(id); };
  if (std::ranges::any_of(nodes.back()->outputs, depends) ||
      (!narrow_.empty() && std::ranges::any_of(nodes[0]->reads(), is_narrow_value))) {
    lower();
  } else {
    builder.add_or_repeat(nodes, lower);
  }
}

Placement Lowering::allocate(ValueId id, const Order& order) {
  const Fact& value = fact(id);
  const Strides dense = strides_in(value.shape, order);
  if (!homes_.contains(id) || order != channels_last(order.size())) {
    return allocate_densely(id, dense);
  }
  // Concats may nest. Each is placed when the first thing inside it is.
  std::vector<ValueId> nested{id};
  while (homes_.contains(nested.back()) && !builder.is_placed(nested.back())) {
    nested.push_back(homes_.at(nested.back()).concat);
  }
  const ValueId outermost = nested.back();
  Placement placement = builder.is_placed(outermost)
                            ? builder.placement(outermost)
                            : builder.allocate(outermost, strides_in(fact(outermost).shape, order));
  for (auto inner = nested.rbegin() + 1; inner != nested.rend(); ++inner) {
    placement =
        builder.place(*inner, advanced(placement, 1, homes_.at(*inner).first_channel, value.dtype));
  }
  return placement;
}

Placement Lowering::allocate_densely(ValueId id, Strides strides) {
  const auto narrow = narrow_.find(id);
  if (narrow == narrow_.end()) {
    return builder.allocate(id, std::move(strides));
  }
  const Address address =
      narrow->second != kNoValue
          ? builder.placement(narrow->second).address
          : builder.add_buffer({.bytes = fact(id).size() * static_cast<int64_t>(sizeof(uint16_t)),
                                .stored = DType::bfloat16});
  return builder.place(id, {address, std::move(strides)});
}

Pixels Lowering::read_pixels(StepBuilder& step, ValueId id) {
  const Shape& shape = fact(id).shape;
  const Placement placement = builder.laid_out(
      id, [&](const Strides& strides) { return pixel_stride(shape, strides).has_value(); },
      strides_in(shape, channels_last(shape.size())));
  return {step.read(id, placement), *pixel_stride(shape, placement.strides)};
}

Pixels Lowering::write_pixels(StepBuilder& step, ValueId id) {
  const Shape& shape = fact(id).shape;
  const Placement placement = allocate(id, channels_last(shape.size()));
  return {step.write(id, placement), *pixel_stride(shape, placement.strides)};
}

Address Lowering::packed(StepBuilder& step, ValueId id, const Packing& packing) {
  const auto bytes = static_cast<int64_t>(packing.floats * sizeof(float));
  if (const Tensor weight = builder.graph().constant(id)) {
    return prepared(step, weight, packing.form, bytes, [&](void* to, Team& team) {
      packing.pack(weight.data<float>(), static_cast<float*>(to), team);
    });
  }
  StepBuilder packer(builder, "cpu");
  const Address from = packer.read(id, builder.dense(id));
  const Address to = packer.use(builder.temporary(bytes));
  packer.finish("pack", flushing([from, to, pack = packing.pack](const Frame& frame) {
                  pack(frame.at<const float>(from), frame.at<float>(to), frame.team);
                }));
  return step.use(to);
}

Address Lowering::prepared(StepBuilder& step, const Tensor& constant, const std::string& form,
                           int64_t bytes, FunctionRef<void(void*, Team&)> make) {
  const auto pack = [&](void* to) {
    const os::FlushDenormals flush;
    Team team(builder.threads());
    make(to, team);
  };
  return step.use(builder.constant(weights_.find(constant, form, bytes, pack), bytes));
}

const StagedKernels* Lowering::staged_floats(double multiplications) const {
  // A few microseconds' worth. Smaller ones gain nothing, and need not ask the system for AMX.
  constexpr double kFewest = 500'000;
  if (processor.bfloat16 != nullptr || (multiplications < kFewest && !stages_always())) {
    return processor.bfloat16;
  }
  return staged_kernels(kernels.isa, Term::float32);
}

Address Lowering::zeros(StepBuilder& step, int64_t bytes) {
  std::shared_ptr<void> block = allocate_charged(bytes);
  std::memset(block.get(), 0, bytes);
  return step.use(builder.constant(std::move(block), bytes));
}

bool is_plain_float(const Node& node, const Facts& facts) {
  const auto is_plain = [&](ValueId id) {
    return id == kNoValue || (facts[id].dtype == DType::float32 && facts[id].size() > 0);
  };
  return std::ranges::all_of(node.inputs, is_plain) && std::ranges::all_of(node.outputs, is_plain);
}

}  // namespace lamina::cpu
