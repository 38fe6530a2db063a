#include "backends/gpu/drivers/opencl/device.h"

#include <array>

#include "base/error.h"

namespace lamina::gpu::opencl {
namespace {

/// Without -w, some compilers count their warnings on standard error.
constexpr const char* kBuildOptions = "-cl-std=CL1.2 -w";

}  // namespace

OpenclDevice::OpenclDevice(cl_platform_id platform, cl_device_id device, const DeviceInfo& info)
    : device_(device), capacity_(device_value<cl_ulong>(device, CL_DEVICE_GLOBAL_MEM_SIZE)) {
  info_ = info;
  const std::array<cl_context_properties, 3> properties = {
      CL_CONTEXT_PLATFORM, reinterpret_cast<cl_context_properties>(platform), 0};
  cl_int status = CL_SUCCESS;
  context_ = cl().clCreateContext(properties.data(), 1, &device, nullptr, nullptr, &status);
  check(status, "making a context");
  queue_ = cl().clCreateCommandQueue(context_, device, CL_QUEUE_PROFILING_ENABLE, &status);
  if (status != CL_SUCCESS) {
    cl().clReleaseContext(context_);
    check(status, "making a queue");
  }
}

OpenclDevice::~OpenclDevice() {
  if (may_release()) {
    cl().clReleaseCommandQueue(queue_);
    cl().clReleaseContext(context_);
  }
}

void OpenclDevice::check(cl_int status, const char* doing) {
  if (status == CL_SUCCESS) {
    return;
  }
  const std::string cause = fmt::format("OpenCL error {} in {}", status, doing);
  switch (status) {
    case CL_MEM_OBJECT_ALLOCATION_FAILURE:
    case CL_OUT_OF_HOST_MEMORY:
    case CL_OUT_OF_RESOURCES:
      run_out_of_memory(cause);
    // OpenCL has no code for a lost device. Drivers disown the handles that it had.
    case CL_DEVICE_NOT_AVAILABLE:
    case CL_INVALID_COMMAND_QUEUE:
    case CL_INVALID_CONTEXT:
      lose(cause);
    default:
      fail<DeviceError>("{} on {}", cause, info_.name);
  }
}

std::shared_ptr<Memory> OpenclDevice::make_memory(int64_t bytes) {
  auto memory = std::make_shared<OpenclMemory>(shared_from_this(), bytes);
  // Drivers allocate at first use, where a failure is harder to survive.
  if (const int64_t total = allocated += bytes; total > capacity_) {
    run_out_of_memory(fmt::format("cannot allocate {} bytes with {} of {} in use", bytes,
                                  total - bytes, capacity_));
  }
  cl_int status = CL_SUCCESS;
  memory->buffer = cl().clCreateBuffer(context_, CL_MEM_READ_WRITE, bytes, nullptr, &status);
  check(status, "allocating a buffer");
  return memory;
}

std::shared_ptr<Program> OpenclDevice::compile_text(const KernelText& kernel) {
  auto result = std::make_shared<OpenclProgram>(shared_from_this(), kernel);
  const char* text = kernel.text.c_str();
  cl_int status = CL_SUCCESS;
  result->program = cl().clCreateProgramWithSource(context_, 1, &text, nullptr, &status);
  check(status, "making a program");
  status = cl().clBuildProgram(result->program, 1, &device_, kBuildOptions, nullptr, nullptr);
  if (status == CL_BUILD_PROGRAM_FAILURE) {
    refuse_kernel(kernel, query_text(cl().clGetProgramBuildInfo, result->program, device_,
                                     CL_PROGRAM_BUILD_LOG));
  }
  check(status, "building a program");
  result->entry = cl().clCreateKernel(result->program, "run", &status);
  check(status, "finding a kernel's entry");
  std::size_t most_threads = 0;
  check(cl().clGetKernelWorkGroupInfo(result->entry, device_, CL_KERNEL_WORK_GROUP_SIZE,
                                      sizeof(most_threads), &most_threads, nullptr),
        "asking for a kernel's limits");
  if (most_threads < kernel.threads) {
    refuse_kernel(kernel, fmt::format("it has {} threads, and the device has registers for {}",
                                      kernel.threads, most_threads));
  }
  return result;
}

std::shared_ptr<Program> OpenclDevice::load_binary(const KernelText& kernel,
                                                   std::string_view binary) {
  auto result = std::make_shared<OpenclProgram>(shared_from_this(), kernel);
  const std::size_t size = binary.size();
  const auto* bytes = reinterpret_cast<const unsigned char*>(binary.data());
  result->program =
      cl().clCreateProgramWithBinary(context_, 1, &device_, &size, &bytes, nullptr, nullptr);
  if (result->program != nullptr && cl().clBuildProgram(result->program, 1, &device_, kBuildOptions,
                                                        nullptr, nullptr) == CL_SUCCESS) {
    result->entry = cl().clCreateKernel(result->program, "run", nullptr);
  }
  return result->entry != nullptr ? result : nullptr;
}

OpenclMemory::~OpenclMemory() {
  static_cast<OpenclDevice&>(*owner).allocated -= bytes;
  if (buffer != nullptr && owner->may_release()) {
    cl().clReleaseMemObject(buffer);
  }
}

OpenclProgram::~OpenclProgram() {
  if (entry != nullptr && owner->may_release()) {
    cl().clReleaseKernel(entry);
  }
  if (program != nullptr && owner->may_release()) {
    cl().clReleaseProgram(program);
  }
}

std::string OpenclProgram::binary() const {
  owner->check_usable();
  std::size_t size = 0;
  cl().clGetProgramInfo(program, CL_PROGRAM_BINARY_SIZES, sizeof(size), &size, nullptr);
  std::string bytes(size, '\0');
  char* address = bytes.data();
  if (size == 0 || cl().clGetProgramInfo(program, CL_PROGRAM_BINARIES, sizeof(char*),
                                         static_cast<void*>(&address), nullptr) != CL_SUCCESS) {
    return {};
  }
  return bytes;
}

}  // namespace lamina::gpu::opencl
