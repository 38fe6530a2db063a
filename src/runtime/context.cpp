#include "runtime/context.h"

#include <utility>

#include "base/elements.h"
#include "base/error.h"
#include "base/remote.h"
#include "base/strided.h"
#include "base/watch.h"

#if defined(LAMINA_SANITIZE)
#include <sanitizer/asan_interface.h>

#include <cstring>
#endif

namespace lamina {
namespace {

#if defined(LAMINA_SANITIZE)
/// AddressSanitizer sees the arena as one block. So while a step runs, all of it but what the step
/// declared is forbidden. It starts out as NaN, which shows wherever a kernel reads it unwritten.
class Fence {
 public:
  Fence(std::byte* memory, int64_t bytes) : memory_(memory), bytes_(bytes) {
    std::memset(memory, 0xFF, bytes);
  }
  ~Fence() { open(); }
  Fence(const Fence&) = delete;
  Fence& operator=(const Fence&) = delete;

  void open() const { ASAN_UNPOISON_MEMORY_REGION(memory_, bytes_); }

  void open_for(const Plan& plan, const Step& step, const Frame& frame) const {
    if (step.side == Side::device) {
      open();  // A driver may write an earlier download at any time.
      return;
    }
    ASAN_POISON_MEMORY_REGION(memory_, bytes_);
    step.for_each_buffer([&](int buffer) {
      if (plan.buffers[buffer].role == Buffer::Role::arena) {
        ASAN_UNPOISON_MEMORY_REGION(frame.buffers[buffer], plan.buffers[buffer].bytes);
      }
    });
    for (int thread = 0; thread < plan.threads; ++thread) {
      ASAN_UNPOISON_MEMORY_REGION(frame.scratch<std::byte>(thread), step.scratch_bytes);
    }
  }

 private:
  std::byte* memory_;
  int64_t bytes_;
};
#else
struct Fence {
  Fence(std::byte* /*memory*/, int64_t /*bytes*/) {}
  void open() const {}
  void open_for(const Plan& /*plan*/, const Step& /*step*/, const Frame& /*frame*/) const {}
};
#endif

Tensor read(const Plan& plan, const Binding& binding, const Frame& frame) {
  if (plan.buffers[binding.placement.address.buffer].side == Side::device) {
    return frame.device->read(binding);
  }
  if (frame.buffers[binding.placement.address.buffer] == nullptr && frame.device != nullptr) {
    // The caller's tensor stays on the device, and only an upload or a download names it.
    const Buffer& buffer = plan.buffers[binding.placement.address.buffer];
    return on_host(buffer.role == Buffer::Role::input ? frame.residence.inputs[buffer.position]
                                                      : frame.residence.outputs[buffer.position]);
  }
  const auto& [dtype, shape] = binding.type;
  const DType stored = plan.buffers[binding.placement.address.buffer].stored;
  Tensor copy(stored != DType::undefined ? stored : dtype, shape);
  copy_strided(shape, size_of(copy.dtype()), frame.at<void>(binding.placement.address),
               binding.placement.strides, copy.data(), dense_strides(shape));
  if (copy.dtype() == dtype) {
    return copy;
  }
  Tensor widened(dtype, shape);
  store(to_doubles(copy), widened);
  return widened;
}

void run_observed(const Plan& plan, const Step& step, const Frame& frame, StepObserver& observer) {
  observer.before(step);
  if (step.run && step.side != Side::device) {
    step.run(frame);
  } else if (step.run) {
    if (const std::optional<double> milliseconds = frame.device->run_alone(step, frame)) {
      observer.timed(*milliseconds);
    }
  }
  if (frame.saturations > 0) {
    observer.saturated(std::exchange(frame.saturations, 0));
  }
  observer.after(step);
  observer.see(step, [&](const Binding& binding) { return read(plan, binding, frame); });
}

}  // namespace

void Context::reserve(const Plan& plan) {
  if (memory_ == nullptr || capacity_ < plan.working_bytes()) {
    memory_ = nullptr;
    memory_ = allocate_charged(plan.working_bytes());
    capacity_ = plan.working_bytes();
  }
  buffers_.resize(plan.buffers.size());
  if (plan.accelerator != nullptr && device_ == nullptr) {
    device_ = plan.accelerator->make_context();
  }
}

void Context::run_steps(const Plan& plan, const Frame& frame, const RunControl& control) const {
  const Fence fence(static_cast<std::byte*>(memory_.get()), plan.working_bytes());
  for (const std::shared_ptr<const Step>& shared : plan.steps) {
    const Step& step = *shared;
    check_stop();
    if (frame.device != nullptr && step.side != Side::device) {
      frame.device->catch_up();
    }
    fence.open_for(plan, step, frame);
    if (control.observer != nullptr) {
      run_observed(plan, step, frame, *control.observer);
    } else if (step.run) {
      step.run(frame);
    }
  }
}

void Context::execute(const Plan& plan, std::span<const void* const> inputs,
                      std::span<void* const> outputs, const RunControl& control,
                      Residence residence) {
  reserve(plan);
  auto* arena = static_cast<std::byte*>(memory_.get());
  for (size_t index = 0; index < buffers_.size(); ++index) {
    const Buffer& buffer = plan.buffers[index];
    const void* base = buffer.side == Side::device           ? nullptr
                       : buffer.role == Buffer::Role::arena  ? arena + buffer.position
                       : buffer.role == Buffer::Role::input  ? inputs[buffer.position]
                       : buffer.role == Buffer::Role::output ? outputs[buffer.position]
                                                             : buffer.elements.get();
    buffers_[index] = static_cast<std::byte*>(const_cast<void*>(base));
  }
  Team team(plan.threads);
  DeviceContext* device = plan.accelerator != nullptr ? device_.get() : nullptr;
  const Frame frame{buffers_, arena + plan.arena_bytes, plan.scratch_bytes, team, device,
                    residence};
  if (device == nullptr) {
    run_steps(plan, frame, control);
    return;
  }
  try {
    device->begin(plan);
    run_steps(plan, frame, control);
    device->end();
  } catch (...) {
    device->abandon();
    throw;
  }
}

void IdleContexts::lend(FunctionRef<void(Context&)> run) const {
  Context context;
  if (const auto idle = contexts_.lock(); !idle->empty()) {
    context = std::move(idle->back());
    idle->pop_back();
  }
  run(context);
  contexts_.lock()->push_back(std::move(context));
}

}  // namespace lamina
