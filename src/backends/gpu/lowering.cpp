#include "backends/gpu/lowering.h"

#include <algorithm>

#include "backends/gpu/accessors.h"
#include "backends/gpu/execution.h"
#include "backends/gpu/wide_values.h"
#include "base/error.h"
#include "ops/conv.h"
#include "ops/deform_conv.h"

namespace lamina::gpu {
namespace {

int64_t bytes_of(DType dtype, int64_t elements) {
  return elements * static_cast<int64_t>(size_of(dtype));
}

}  // namespace

Lowering::Lowering(PlanBuilder& plan, Gpu& device, Weights& constants,
                   std::span<const Node* const> partition)
    : builder(plan),
      gpu(device),
      weights(constants),
      homes_(find_concat_homes(partition, plan.facts())) {
  // A thread writes whole quads, so a part must begin and end with one. Nor may it lose bits there.
  std::erase_if(homes_, [&](const auto& entry) {
    const auto& [id, home] = entry;
    return home.first_channel % kLanes != 0 || fact(id).shape[1] % kLanes != 0 ||
           size_of(storage_for(id)) > size_of(storage_for(home.concat));
  });
}

void Lowering::add_or_repeat(const Node& node, FunctionRef<void()> lower) {
  const Node* pointer = &node;
  try {
    // A place inside a Concat depends on the sizes of other nodes.
    if (std::ranges::any_of(node.outputs, [&](ValueId id) { return homes_.contains(id); })) {
      lower();
    } else {
      builder.add_or_repeat({&pointer, 1}, lower);
    }
  } catch (const Error&) {
    rethrow_with_context(node.label());
  }
}

Array Lowering::array_at(const Placement& placement) const {
  const Buffer& buffer = builder.buffer(placement.address);
  return {placement.address, buffer.stored, buffer.is_padded, placement.strides};
}

Array Lowering::place(ValueId id, const Array& array) {
  builder.place(id, {array.address, array.strides});
  return array;
}

DType Lowering::storage_for(ValueId id) const {
  const int writer = builder.uses().writer(id);
  const bool is_wide = writer != Uses::kNone && is_marked_wide(builder.graph().nodes[writer]);
  return fact(id).dtype == DType::float32 && !is_wide ? gpu.settings.real_type : fact(id).dtype;
}

Array Lowering::temporary(DType stored, int64_t elements, std::string_view name) {
  const Address address =
      builder.add_buffer({.bytes = gpu.buffer_bytes(bytes_of(stored, elements), name),
                          .side = Side::device,
                          .stored = stored,
                          .is_padded = true});
  return {address, stored, true};
}

Array Lowering::constant(std::shared_ptr<Memory> memory, DType stored, int64_t bytes) {
  const Address address = builder.add_buffer({.role = Buffer::Role::constant,
                                              .bytes = gpu.buffer_bytes(bytes, {}),
                                              .elements = std::move(memory),
                                              .side = Side::device,
                                              .stored = stored,
                                              .is_padded = true});
  return {address, stored, true};
}

Array Lowering::derived(const Tensor& tensor, std::string_view name) {
  const int64_t bytes = bytes_of(tensor.dtype(), tensor.size());
  builder.count_derived(bytes);
  Array array = constant(gpu.upload(tensor.data(), bytes, name), tensor.dtype(), bytes);
  array.strides = dense_strides(tensor.shape());
  return array;
}

Array Lowering::lasting(const Tensor& tensor, std::string_view name) {
  const int64_t bytes = bytes_of(tensor.dtype(), tensor.size());
  const auto copy = [&] { return gpu.upload(tensor.data(), bytes, name); };
  Array array = constant(weights.find(gpu, tensor, {}, "as it is", copy), tensor.dtype(), bytes);
  array.strides = dense_strides(tensor.shape());
  return array;
}

Array Lowering::upload(ValueId id) {
  const Fact& value = fact(id);
  const int64_t bytes = bytes_of(value.dtype, value.size());
  const Address to = builder.add_buffer(
      {.bytes = gpu.buffer_bytes(bytes, value.name), .side = Side::device, .stored = value.dtype});
  Array array{to, value.dtype, false, dense_strides(value.shape)};
  if (bytes > 0) {
    StepBuilder step(builder, gpu.settings.name);
    const Address from = step.read(id, builder.dense(id));
    step.write(id, {to, array.strides});
    step.finish(
        "upload",
        [from, to, bytes](const Frame& frame) {
          Execution::of(frame).upload(frame, from, to.buffer, bytes);
        },
        Side::device);
  }
  return array;
}

void Lowering::download(ValueId id, Address to) {
  const Fact& value = fact(id);
  const Array from = array(id);
  const Array flat = temporary(value.dtype, value.size(), value.name);
  StepBuilder step(builder, gpu.settings.name);
  step.read(id, {from.address, from.strides});
  step.use(flat.address);
  step.write(id, {to, dense_strides(value.shape)});
  step.finish(
      "download",
      [flatten = gpu.compile(flatten_call(value.shape, from, flat)), buffer = flat.address.buffer,
       to, type = TensorType{value.dtype, value.shape}](const Frame& frame) {
        Execution::of(frame).download(frame, flatten, buffer, to, type);
      },
      Side::device);
}

Array Lowering::array(ValueId id) {
  if (const auto known = builder.placements(id, Side::device); !known.empty()) {
    return array_at(known.front());
  }
  const Fact& value = fact(id);
  if (builder.graph().constant(id)) {
    return place(id, lasting(value.value, value.name));
  }
  return place(id, value.value ? derived(value.value, value.name) : upload(id));
}

void Lowering::add_copy(ValueId id, const Array& from, const Array& to, Call call) {
  StepWriter step(*this);
  step.read(id, from);
  step.write(id, to);
  step.add(std::move(call));
  step.finish("copy");
}

Array Lowering::with_quads(ValueId id, const Layout& layout) {
  const Fact& value = fact(id);
  const Array first = array(id);
  for (const Placement& placement : builder.placements(id, Side::device)) {
    Array candidate = array_at(placement);
    if (value.size() == 0 || candidate.has_quads(value.shape, layout.lane_axis)) {
      return candidate;
    }
  }
  Array copy = temporary(storage_for(id), layout.elements(value.shape), value.name);
  copy.strides = layout.strides(value.shape);
  add_copy(id, first, place(id, copy), copy_call(value.shape, first, copy, layout));
  return copy;
}

Array Lowering::dense(ValueId id) {
  const Fact& value = fact(id);
  const Array first = array(id);
  for (const Placement& placement : builder.placements(id, Side::device)) {
    if (is_dense(value.shape, placement.strides)) {
      return array_at(placement);
    }
  }
  Array copy = temporary(first.stored, value.size(), value.name);
  copy.strides = dense_strides(value.shape);
  add_copy(id, first, place(id, copy), flatten_call(value.shape, first, copy));
  return copy;
}

Array Lowering::allocate_dense(ValueId id) {
  Array array = temporary(storage_for(id), fact(id).size(), fact(id).name);
  array.strides = dense_strides(fact(id).shape);
  return place(id, array);
}

Array Lowering::allocate(ValueId id, const Layout& layout) {
  const Fact& value = fact(id);
  const auto home = homes_.find(id);
  if (home != homes_.end() && layout == Layout::pixels(value.shape.size())) {
    // Concats may nest. Each is placed when the first thing inside it is.
    const auto [concat, first_channel] = home->second;
    const auto known = builder.placements(concat, Side::device);
    const Array whole = known.empty() ? allocate(concat, layout) : array_at(known.front());
    return place(id, whole.advanced(first_channel));
  }
  Array array = temporary(storage_for(id), layout.elements(value.shape), value.name);
  array.strides = layout.strides(value.shape);
  return place(id, array);
}

Layout Lowering::free_layout(ValueId id, Layout natural) const {
  const auto needs_pixels = [&](int reader) {
    const Node& node = builder.graph().nodes[reader];
    return (operator_as<Conv>(node) != nullptr || operator_as<DeformOperator>(node) != nullptr) &&
           node.inputs[0] == id;
  };
  const bool as_pixels =
      homes_.contains(id) || std::ranges::any_of(builder.uses().readers(id), needs_pixels);
  return as_pixels ? Layout::pixels(fact(id).shape.size()) : std::move(natural);
}

std::vector<Dispatch> Lowering::compile(Call call) {
  std::vector<Dispatch> dispatches;
  const std::vector<Slot> slots = assign_slots(call);
  if (const int64_t surplus = std::ssize(slots) - gpu.limits.buffers; surplus > 0) {
    const auto size_of_buffer = [&](int buffer) { return builder.buffer({buffer}).bytes; };
    std::vector<int> buffers;
    for (const Slot& slot : slots) {
      if (!slot.is_written) {
        buffers.push_back(slot.buffer);
      }
    }
    std::ranges::sort(buffers, {}, [&](int id) { return std::pair(size_of_buffer(id), id); });
    buffers.resize(std::min<size_t>(surplus + 1, buffers.size()));
    int64_t total = 0;
    for (const int buffer : buffers) {
      total += size_of_buffer(buffer);
    }
    Array next = temporary(DType::uint8, total, "the operands together");
    for (const int buffer : buffers) {
      const Array from{{buffer, 0}};
      dispatches.push_back(gpu.compile(words_call(&from, next, size_of_buffer(buffer))));
      for (Call::Argument& argument : call.arguments) {
        Address& address = argument.array.address;
        if (argument.is_read_only() && address.buffer == buffer) {
          address = {next.address.buffer, next.address.offset + address.offset};
        }
      }
      next = next.advanced(size_of_buffer(buffer));
    }
  }
  dispatches.push_back(gpu.compile(std::move(call)));
  return dispatches;
}

}  // namespace lamina::gpu
