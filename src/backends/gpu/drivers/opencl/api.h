// The functions of OpenCL 1.2 that the driver calls.
#pragma once

#define CL_TARGET_OPENCL_VERSION 120
#include <CL/cl.h>

#include <string>

namespace lamina::gpu::opencl {

// clang-format off
#define LAMINA_OPENCL_FUNCTIONS(X) \
  X(clBuildProgram) X(clCreateBuffer) X(clCreateCommandQueue) X(clCreateContext) \
  X(clCreateKernel) X(clCreateProgramWithBinary) X(clCreateProgramWithSource) \
  X(clEnqueueMarkerWithWaitList) X(clEnqueueNDRangeKernel) X(clEnqueueReadBuffer) \
  X(clEnqueueWriteBuffer) X(clFinish) X(clFlush) X(clGetDeviceIDs) X(clGetDeviceInfo) \
  X(clGetEventInfo) X(clGetEventProfilingInfo) X(clGetKernelWorkGroupInfo) X(clGetPlatformIDs) \
  X(clGetPlatformInfo) X(clGetProgramBuildInfo) X(clGetProgramInfo) X(clReleaseCommandQueue) \
  X(clReleaseContext) X(clReleaseEvent) X(clReleaseKernel) X(clReleaseMemObject) \
  X(clReleaseProgram) X(clSetKernelArg) X(clWaitForEvents)
// clang-format on

struct Api {
// NOLINTNEXTLINE(bugprone-macro-parentheses): it declares the name
#define LAMINA_DECLARE(name) decltype(&::name) name = nullptr;
  LAMINA_OPENCL_FUNCTIONS(LAMINA_DECLARE)
#undef LAMINA_DECLARE
};

/// Opens the library at the first call.
const Api& cl();

/// The answer of a `clGet...Info` function that gives text; empty if it fails.
template <class Function, class... Arguments>
std::string query_text(Function function, Arguments... arguments) {
  std::size_t size = 0;
  function(arguments..., 0, nullptr, &size);
  std::string text(size, '\0');
  function(arguments..., size, text.data(), nullptr);
  return text.substr(0, text.find('\0'));
}

template <class Value>
Value device_value(cl_device_id device, cl_device_info name) {
  Value value{};
  cl().clGetDeviceInfo(device, name, sizeof(value), &value, nullptr);
  return value;
}

}  // namespace lamina::gpu::opencl
