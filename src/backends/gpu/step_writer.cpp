#include <algorithm>

#include "backends/gpu/execution.h"
#include "backends/gpu/lowering.h"
#include "base/elements.h"
#include "base/error.h"

namespace lamina::gpu {
namespace {

template <class Index>
void check_each(const void* indices, int64_t count, const std::function<void(int64_t)>& check) {
  for (const Index index : std::span(static_cast<const Index*>(indices), count)) {
    check(index);
  }
}

}  // namespace

StepWriter::StepWriter(Lowering& lowering)
    : lowering_(lowering), step_(lowering.builder, lowering.gpu.settings.name) {}

StepWriter::StepWriter(Lowering& lowering, const Node& node) : StepWriter(lowering) {
  step_.computes(node);
}

Array StepWriter::read(ValueId id, Array array) {
  declared_.push_back(step_.read(id, {array.address, array.strides}).buffer);
  return array;
}

Array StepWriter::write(ValueId id, Array array) {
  declared_.push_back(step_.write(id, {array.address, array.strides}).buffer);
  return array;
}

Array StepWriter::stretched(ValueId id, Sizes shape) {
  Array array = read(id);
  array.strides = broadcast_strides(lowering_.fact(id).shape, array.strides, shape);
  return array;
}

Tail StepWriter::tail(const Node& node) {
  Tail result{node.epilogue.code};
  for (const ValueId id : node.epilogue.operands) {
    result.operands.push_back(stretched(id, lowering_.fact(node.outputs[0]).shape));
  }
  return result;
}

void StepWriter::add(std::vector<Dispatch> dispatches) {
  for (Dispatch& dispatch : dispatches) {
    for (const int buffer : dispatch.buffers) {
      if (buffer != Dispatch::kFaultBuffer && std::ranges::count(declared_, buffer) == 0) {
        declared_.push_back(step_.use({buffer}).buffer);
      }
    }
    dispatches_.push_back(std::move(dispatch));
  }
}

void StepWriter::guard_indices(Call& call, const Node& node, std::function<void(int64_t)> check) {
  PlanBuilder& builder = lowering_.builder;
  call.bind("fault", {{Dispatch::kFaultBuffer}, DType::uint32}, Call::Use::update);
  call.pass("fault_code", &node - builder.graph().nodes.data() + 1);
  const Fact& indices = lowering_.fact(node.inputs[1]);
  if (indices.value) {
    std::ranges::for_each(to_integers(indices.value), check);
    return;
  }
  const std::span<const Placement> on_host = builder.placements(node.inputs[1]);
  const bool is_input = !on_host.empty() && is_dense(indices.shape, on_host[0].strides) &&
                        builder.buffer(on_host[0].address).role == Buffer::Role::input;
  guard_ = [&node, check = std::move(check), count = indices.size(),
            each = indices.dtype == DType::int64 ? check_each<int64_t> : check_each<int32_t>,
            address = is_input ? on_host[0].address : Address()](const Frame& frame) {
    if (address.buffer < 0 || frame.buffers[address.buffer] == nullptr) {
      Execution::of(frame).watch_for_faults();
      return;
    }
    try {
      each(frame.at<void>(address), count, check);
    } catch (const Error&) {
      rethrow_with_context(node.label());
    }
  };
}

void StepWriter::finish(std::string kernel) {
  Kernel run;
  if (!dispatches_.empty()) {
    run = [dispatches = std::move(dispatches_), guard = std::move(guard_)](const Frame& frame) {
      if (guard) {
        guard(frame);
      }
      Execution::of(frame).record(dispatches);
    };
  }
  step_.finish(std::move(kernel), std::move(run), Side::device);
}

}  // namespace lamina::gpu
