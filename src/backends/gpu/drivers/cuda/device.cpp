#include "backends/gpu/drivers/cuda/device.h"

#include <algorithm>

#include "base/error.h"

namespace lamina::gpu::cuda {
namespace {

/// After these, every call in the context fails.
bool is_fatal(Status status) {
  return status == kUncorrectable || status == kIllegalAddress || status == kLaunchTimeout ||
         status == kContextDestroyed || status == kAssertion ||
         (status >= kStackError && status <= kLaunchFailed);
}

/// Null and CU_STREAM_LEGACY, which last as long as the context.
bool is_default(Stream stream) {
  return reinterpret_cast<std::uintptr_t>(stream) <= 1;
}

}  // namespace

int64_t next_serial() {
  static std::atomic<int64_t> last = 0;
  return ++last;
}

std::string describe_status(Status status) {
  const char* name = nullptr;
  return cu().error_name(status, &name) == kSuccess ? name : fmt::format("CUDA error {}", status);
}

CudaDevice::Scope::Scope(const DriverDevice& device)
    : is_current_(device.may_release() &&
                  cu().push_context(static_cast<const CudaDevice&>(device).context_) == kSuccess) {}

CudaDevice::Scope::~Scope() {
  if (Context popped = nullptr; is_current_) {
    cu().pop_context(&popped);
  }
}

CudaDevice::CudaDevice(int ordinal, int handle, const DeviceInfo& info, const Compiler& compiler)
    : ordinal_(ordinal), handle_(handle), compiler_(compiler) {
  info_ = info;
  check(cu().retain_context(&context_, handle), "opening the device");
  try {
    const Scope scope(*this);
    check(cu().make_stream(&stream_, kNonBlockingStream), "making a stream");
    check(cu().make_event(&tail_, kUntimedEvent), "making an event");
    check(cu().make_event(&link_, kUntimedEvent), "making an event");
  } catch (...) {
    release();
    throw;
  }
}

CudaDevice::~CudaDevice() {
  release();
}

void CudaDevice::release() noexcept {
  if (const Scope scope(*this); scope) {
    for (Event event : {tail_, link_}) {
      if (event != nullptr) {
        cu().destroy_event(event);
      }
    }
    if (stream_ != nullptr) {
      cu().destroy_stream(stream_);
    }
  }
  if (may_release()) {
    cu().release_context(handle_);
  }
}

void CudaDevice::enter() {
  check_usable();
  check(cu().push_context(context_), "entering the context");
}

void CudaDevice::leave() noexcept {
  if (Context popped = nullptr; !is_inherited()) {
    cu().pop_context(&popped);
  }
}

void CudaDevice::finish() noexcept {
  if (cu().push_context(context_) == kSuccess) {
    cu().wait_for_event(tail_);
    leave();
  }
}

void CudaDevice::check(Status status, const char* doing) {
  if (status == kSuccess) {
    return;
  }
  const std::string cause = fmt::format("{} in {}", describe_status(status), doing);
  if (status == kOutOfMemory) {
    run_out_of_memory(cause);
  }
  if (is_fatal(status)) {
    lose(cause);
  }
  fail<DeviceError>("{} on {}", cause, info_.name);
}

void CudaDevice::refuse_capture(Stream stream) {
  int state = 0;
  check(cu().capture_state(stream, &state), "looking at the caller's stream");
  if (state != 0) {
    throw InvalidInput("the stream is being captured, and a run is a CUDA graph of its own");
  }
}

void CudaDevice::join(Stream waiting, Stream awaited) {
  if (waiting != awaited) {
    check(cu().record_event(link_, awaited), "following the caller's stream");
    check(cu().make_stream_wait(waiting, link_, 0), "following the caller's stream");
  }
}

void CudaDevice::submit(std::span<const Stream> callers, FunctionRef<void(Stream)> launch) {
  Stream stream = callers.empty() ? stream_ : callers[0];
  const std::lock_guard lock(order_);
  for (Stream caller : callers) {
    refuse_capture(caller);
    join(stream, caller);
  }
  for (Stream reader : readers_) {
    if (is_default(reader)) {
      join(stream, reader);
    } else if (std::ranges::count(callers, reader) == 0) {
      check(cu().wait_for_context(), "waiting for the readers of a result");
    }
  }
  readers_.clear();
  check(cu().make_stream_wait(stream, tail_, 0), "ordering a submission");
  try {
    launch(stream);
    check(cu().record_event(tail_, stream), "ending a submission");
  } catch (...) {
    // What was launched may use memory that is about to be freed.
    cu().wait_for_stream(stream);
    throw;
  }
  for (Stream caller : callers) {
    if (caller != stream) {
      check(cu().make_stream_wait(caller, tail_, 0), "handing results to the caller's stream");
    }
  }
}

void CudaDevice::hand_over(Stream stream) {
  const Turn turn(*this);
  const std::lock_guard lock(order_);
  refuse_capture(stream);
  check(cu().make_stream_wait(stream, tail_, 0), "handing a result to the caller's stream");
}

void CudaDevice::take_back(Stream stream) noexcept {
  if (!may_release()) {
    return;
  }
  const std::lock_guard lock(order_);
  if (std::ranges::count(readers_, stream) == 0) {
    readers_.push_back(stream);
  }
}

std::shared_ptr<Memory> CudaDevice::make_memory(int64_t bytes) {
  auto memory = std::make_shared<CudaMemory>(shared_from_this(), bytes);
  const Status status = cu().allocate(&memory->address, bytes);
  if (std::size_t left = 0, total = 0;
      status == kOutOfMemory && cu().memory_left(&left, &total) == kSuccess) {
    run_out_of_memory(
        fmt::format("cannot allocate {} bytes with {} of {} free", bytes, left, total));
  }
  check(status, "allocating a buffer");
  return memory;
}

std::shared_ptr<Program> CudaDevice::compile_text(const KernelText& kernel) {
  const Compiler::Result result = compiler_.compile(kernel.text, info_.architecture);
  if (result.binary.empty()) {
    refuse_kernel(kernel, result.log);
  }
  auto program = std::make_shared<CudaProgram>(shared_from_this(), kernel, result.binary);
  check(program->load(), "loading a kernel");
  return program;
}

std::shared_ptr<Program> CudaDevice::load_binary(const KernelText& kernel,
                                                 std::string_view binary) {
  // The driver would take anything else for assembly text.
  if (!binary.starts_with("\177ELF")) {
    return nullptr;
  }
  auto program = std::make_shared<CudaProgram>(shared_from_this(), kernel, binary);
  return program->load() == kSuccess ? program : nullptr;
}

CudaMemory::~CudaMemory() {
  if (address == 0 || stream) {
    return;
  }
  if (const CudaDevice::Scope scope(*owner); scope) {
    if (was_exported) {
      cu().wait_for_context();
    }
    cu().free(address);
  }
}

Status CudaProgram::load() {
  Status status = cu().load_module(&module_, code_.data());
  if (status == kSuccess) {
    status = cu().find_entry(&entry, module_, "run");
  }
  // A launch gets more than this only if the kernel has asked for it.
  constexpr int kUsualSharedBytes = 48 << 10;
  if (status == kSuccess && shared_bytes > kUsualSharedBytes) {
    status = cu().set_entry_attribute(entry, kEntrySharedBytes, shared_bytes);
  }
  return status;
}

CudaProgram::~CudaProgram() {
  if (const CudaDevice::Scope scope(*owner); scope && module_ != nullptr) {
    cu().unload_module(module_);
  }
}

}  // namespace lamina::gpu::cuda
