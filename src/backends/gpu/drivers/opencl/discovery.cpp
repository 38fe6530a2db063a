#include <algorithm>
#include <limits>

#include "backends/gpu/drivers/library.h"
#include "backends/gpu/drivers/opencl/device.h"
#include "base/error.h"

namespace lamina::gpu {
namespace opencl {
namespace {

std::string device_text(cl_device_id device, cl_device_info name) {
  return query_text(cl().clGetDeviceInfo, device, name);
}

bool is_suitable(cl_device_id device) {
  // It reads "OpenCL C 1.2", and then what the vendor likes.
  return device_text(device, CL_DEVICE_OPENCL_C_VERSION) >= "OpenCL C 1.2" &&
         device_value<cl_bool>(device, CL_DEVICE_AVAILABLE) &&
         device_value<cl_bool>(device, CL_DEVICE_COMPILER_AVAILABLE) &&
         device_value<cl_bool>(device, CL_DEVICE_ENDIAN_LITTLE);
}

Limits limits_of(cl_device_id device) {
  std::vector<std::size_t> extents(
      std::max(1U, device_value<cl_uint>(device, CL_DEVICE_MAX_WORK_ITEM_DIMENSIONS)));
  cl().clGetDeviceInfo(device, CL_DEVICE_MAX_WORK_ITEM_SIZES, extents.size() * sizeof(std::size_t),
                       extents.data(), nullptr);
  const int64_t pointer_bytes =
      int64_t(device_value<std::size_t>(device, CL_DEVICE_MAX_PARAMETER_SIZE)) -
      KernelText::kMostParameters * 4;
  Limits limits;
  limits.buffer_bytes =
      std::min<cl_ulong>(device_value<cl_ulong>(device, CL_DEVICE_MAX_MEM_ALLOC_SIZE),
                         kMostBufferBytes) /
      32 * 32;
  limits.buffers = std::clamp<int64_t>(pointer_bytes / 8, 0, kMostBuffers);
  limits.shared_bytes =
      std::min<cl_ulong>(device_value<cl_ulong>(device, CL_DEVICE_LOCAL_MEM_SIZE), 1 << 30);
  limits.threads = std::clamp<std::size_t>(
      std::min(device_value<std::size_t>(device, CL_DEVICE_MAX_WORK_GROUP_SIZE), extents[0]), 1,
      1 << 15);
  // OpenCL limits only the threads along an axis, to what the device's size_t holds.
  limits.groups = std::numeric_limits<int32_t>::max() / limits.threads;
  return limits;
}

Candidate describe(cl_platform_id platform, cl_device_id device) {
  DeviceInfo info;
  info.name = device_text(device, CL_DEVICE_NAME);
  info.identity = fmt::format(
      "opencl; {}; {}; {}; {}", query_text(cl().clGetPlatformInfo, platform, CL_PLATFORM_VERSION),
      info.name, device_text(device, CL_DEVICE_VERSION), device_text(device, CL_DRIVER_VERSION));
  info.is_software =
      (device_value<cl_device_type>(device, CL_DEVICE_TYPE) & CL_DEVICE_TYPE_CPU) != 0;
  info.dialect = Dialect::opencl;
  info.limits = limits_of(device);
  return {info, device_value<cl_bool>(device, CL_DEVICE_HOST_UNIFIED_MEMORY) != 0,
          [=] { return std::make_shared<OpenclDevice>(platform, device, info); }};
}

}  // namespace

const Api& cl() {
  // Not const: tests put failing functions in it.
  static Api api = [] {
    const Library library({"libOpenCL.so.1", "libOpenCL.so"}, "clGetPlatformIDs");
    Api table;
#define LAMINA_FIND(name) library.find(#name, table.name);
    LAMINA_OPENCL_FUNCTIONS(LAMINA_FIND)
#undef LAMINA_FIND
    return table;
  }();
  return api;
}

}  // namespace opencl

std::vector<Candidate> find_opencl_devices() {
  using opencl::cl;
  cl_uint count = 0;
  if (cl().clGetPlatformIDs(0, nullptr, &count) != CL_SUCCESS || count == 0) {
    throw DeviceError("no OpenCL driver is installed: the library lists no platform");
  }
  std::vector<cl_platform_id> platforms(count);
  cl().clGetPlatformIDs(count, platforms.data(), nullptr);
  std::vector<Candidate> candidates;
  for (cl_platform_id platform : platforms) {
    if (cl().clGetDeviceIDs(platform, CL_DEVICE_TYPE_ALL, 0, nullptr, &count) != CL_SUCCESS) {
      continue;
    }
    std::vector<cl_device_id> devices(count);
    cl().clGetDeviceIDs(platform, CL_DEVICE_TYPE_ALL, count, devices.data(), nullptr);
    for (cl_device_id device : devices) {
      if (opencl::is_suitable(device)) {
        candidates.push_back(opencl::describe(platform, device));
      }
    }
  }
  if (candidates.empty()) {
    throw DeviceError("no OpenCL driver has a device with a compiler for OpenCL 1.2");
  }
  return candidates;
}

}  // namespace lamina::gpu
