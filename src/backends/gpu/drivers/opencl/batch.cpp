#include <array>
#include <cstring>
#include <utility>

#include "backends/gpu/drivers/opencl/device.h"
#include "backends/gpu/drivers/staging.h"
#include "base/error.h"
#include "base/os.h"

namespace lamina::gpu::opencl {
namespace {

class OpenclBatch final : public Batch {
 public:
  explicit OpenclBatch(OpenclDevice& device) : device_(device) {}

  ~OpenclBatch() override {
    if (device_.may_release()) {
      if (is_in_use_) {
        device_.finish();
      }
      release_events();
    }
  }

  void upload(const void* from, DriverMemory& to, int64_t bytes) override {
    // A blocking write would wait for all earlier work, so the driver reads a copy later.
    const auto piece = staging_.take(bytes, os::allocate);
    void* copy = std::memcpy(static_cast<char*>(piece.chunk) + piece.offset, from, bytes);
    device_.check(cl().clEnqueueWriteBuffer(device_.queue(), static_cast<OpenclMemory&>(to).buffer,
                                            CL_FALSE, 0, bytes, copy, 0, nullptr, next_command()),
                  "an upload");
  }

  void download(const DriverMemory& from, void* to, int64_t bytes) override {
    device_.check(
        cl().clEnqueueReadBuffer(device_.queue(), static_cast<const OpenclMemory&>(from).buffer,
                                 CL_FALSE, 0, bytes, to, 0, nullptr, next_command()),
        "a download");
  }

  void dispatch(const DriverProgram& program, std::span<Memory* const> buffers,
                std::span<const int32_t> parameters, Grid groups) override {
    const auto& kernel = static_cast<const OpenclProgram&>(program);
    const std::lock_guard lock(kernel.arguments);
    cl_uint index = 0;
    for (const Memory* memory : buffers) {
      const void* buffer =
          static_cast<const void*>(&static_cast<const OpenclMemory*>(memory)->buffer);
      device_.check(cl().clSetKernelArg(kernel.entry, index++, sizeof(cl_mem), buffer),
                    "binding a buffer");
    }
    if (!parameters.empty()) {
      device_.check(
          cl().clSetKernelArg(kernel.entry, index, parameters.size_bytes(), parameters.data()),
          "setting a kernel's parameters");
    }
    const std::array<std::size_t, 2> group = {std::size_t(kernel.threads), 1};
    const std::array<std::size_t, 2> grid = {group[0] * groups.x, std::size_t(groups.y)};
    device_.check(
        cl().clEnqueueNDRangeKernel(device_.queue(), kernel.entry, 2, nullptr, grid.data(),
                                    group.data(), 0, nullptr, next_command()),
        "starting a kernel");
  }

  void start_timer() override { is_timed_ = true; }

  void submit() override {
    device_.check(cl().clEnqueueMarkerWithWaitList(device_.queue(), 0, nullptr, &end_),
                  "ending a submission");
    device_.check(cl().clFlush(device_.queue()), "a submission");
  }

  bool is_done() override { return status() <= CL_COMPLETE; }

  std::optional<double> finish() override {
    if (const cl_int waited = cl().clWaitForEvents(1, &end_); waited != CL_SUCCESS) {
      const cl_int cause = status() < 0 ? status() : waited;
      if (cause == CL_MEM_OBJECT_ALLOCATION_FAILURE || cause == CL_OUT_OF_HOST_MEMORY) {
        device_.check(cause, "running a submission");
      }
      // After a command has failed, the specification leaves the context's state open.
      device_.lose(fmt::format("OpenCL error {} in running a submission", cause));
    }
    std::optional<double> milliseconds;
    if (first_ != nullptr) {
      const cl_ulong start = nanoseconds(first_, CL_PROFILING_COMMAND_START);
      const cl_ulong end = nanoseconds(last_ != nullptr ? last_ : first_, CL_PROFILING_COMMAND_END);
      if (start != 0 && end > start) {
        milliseconds = double(end - start) * 1e-6;
      }
    }
    release_events();
    staging_.reset();
    is_timed_ = false;
    is_in_use_ = false;
    return milliseconds;
  }

 private:
  static cl_ulong nanoseconds(cl_event event, cl_profiling_info moment) {
    cl_ulong time = 0;
    cl().clGetEventProfilingInfo(event, moment, sizeof(time), &time, nullptr);
    return time;
  }

  static void release(cl_event& event) {
    if (event != nullptr) {
      cl().clReleaseEvent(std::exchange(event, nullptr));
    }
  }

  void release_events() {
    release(first_);
    release(last_);
    release(end_);
  }

  /// Negative after a failure.
  cl_int status() const {
    cl_int value = CL_COMPLETE;
    cl().clGetEventInfo(end_, CL_EVENT_COMMAND_EXECUTION_STATUS, sizeof(value), &value, nullptr);
    return value;
  }

  /// Where the command's event goes. Only the timer needs any.
  cl_event* next_command() {
    is_in_use_ = true;
    if (!is_timed_) {
      return nullptr;
    }
    release(last_);
    return first_ == nullptr ? &first_ : &last_;
  }

  OpenclDevice& device_;
  Staging<void> staging_;
  cl_event first_ = nullptr;
  cl_event last_ = nullptr;
  cl_event end_ = nullptr;
  bool is_timed_ = false;
  bool is_in_use_ = false;
};

}  // namespace

std::unique_ptr<Batch> OpenclDevice::make_batch() {
  return std::make_unique<OpenclBatch>(*this);
}

}  // namespace lamina::gpu::opencl
