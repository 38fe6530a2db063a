// The driver's calls for devices, memory and modules. There are two devices, of the architecture in
// LAMINA_TEST_CUDA_ARCHITECTURE, or else 90.
#include <dlfcn.h>

#include <bit>
#include <cstring>

#include "cuda_emulator/state.h"

struct lamina::gpu::cuda::OpaqueModule {
  OpaqueEntry entry;
};

namespace emulator {
namespace {

constexpr std::size_t kCapacity = std::size_t{8} << 30;

/// Plain data, since the exit handlers that call the driver run after a thread's destructors.
thread_local Context context_stack[32];
thread_local int context_depth = 0;

std::string setting(const char* name) {
  const char* value = std::getenv(name);
  return value != nullptr ? value : "";
}

int emulated_architecture() {
  const std::string given = setting("LAMINA_TEST_CUDA_ARCHITECTURE");
  return given.empty() ? 90 : std::stoi(given);
}

int most_shared_bytes() {
  const int architecture = emulated_architecture();
  return (architecture == 75 ? 64 : architecture == 80 ? 163 : architecture == 90 ? 227 : 99) << 10;
}

Status allocate(Pointer* address, std::size_t bytes, bool is_pinned) {
  return in_context([&] {
    if (bytes == 0 || driver().device_bytes + bytes > kCapacity) {
      return bytes == 0 ? kInvalidValue : kOutOfMemory;
    }
    const int device =
        is_pinned ? kPinned : static_cast<int>(current_context() - driver().contexts);
    auto allocation = std::make_unique<Allocation>(bytes, device);
    if (allocation->memory.data() == nullptr) {
      return kOutOfMemory;
    }
    *address = reinterpret_cast<Pointer>(allocation->memory.data());
    driver().device_bytes += is_pinned ? 0 : bytes;
    driver().allocations[*address] = std::move(allocation);
    return kSuccess;
  });
}

/// It waits for nothing, so work that still uses the memory faults.
Status release(Pointer address, bool is_pinned) {
  return in_context([&] {
    const auto found = driver().allocations.find(address);
    if (found == driver().allocations.end() || (found->second->device == kPinned) != is_pinned) {
      report("something frees memory that it did not allocate");
    }
    driver().device_bytes -= is_pinned ? 0 : found->second->memory.bytes();
    driver().allocations.erase(found);
    return kSuccess;
  });
}

}  // namespace

Driver& driver() {
  static Driver& state = *std::make_unique<Driver>().release();
  return state;
}

Context current_context() {
  return context_depth > 0 ? context_stack[context_depth - 1] : nullptr;
}

const Allocation* Driver::find(Pointer address, std::size_t bytes) const {
  auto found = allocations.upper_bound(address);
  if (found == allocations.begin()) {
    return nullptr;
  }
  --found;
  return address + bytes <= found->first + found->second->memory.bytes() ? found->second.get()
                                                                         : nullptr;
}

Status cuInit(unsigned /*flags*/) {
  return setting("CUDA_VISIBLE_DEVICES") == "-1" ? kNoDevice : kSuccess;
}

/// NVIDIA's own NVRTC asks whatever driver is loaded for its cache of kernels.
extern "C" __attribute__((visibility("default"))) Status
cuGetExportTable(const void** /*table*/, const void* /*name*/) {  // NOLINT(*-identifier-naming)
  return kInvalidValue;
}

Status cuDriverGetVersion(int* version) {
  *version = 13000;
  return kSuccess;
}

Status cuGetErrorName(Status /*status*/, const char** /*name*/) {
  return kInvalidValue;
}

Status cuDeviceGetCount(int* count) {
  *count = std::size(driver().contexts);
  return kSuccess;
}

Status cuDeviceGet(int* device, int ordinal) {
  *device = ordinal;
  return kSuccess;
}

Status cuDeviceGetName(char* name, int size, int /*device*/) {
  std::strncpy(name, "CUDA emulator", size);
  return kSuccess;
}

Status cuDeviceGetAttribute(int* value, int attribute, int /*device*/) {
  const std::map<int, int> values = {{kProcessorCount, 132},
                                     {kMajorCapability, emulated_architecture() / 10},
                                     {kMinorCapability, emulated_architecture() % 10},
                                     {kMostSharedBytes, most_shared_bytes()}};
  *value = values.at(attribute);
  return kSuccess;
}

Status cuDevicePrimaryCtxRetain(Context* context, int device) {
  *context = &driver().contexts[device];
  return kSuccess;
}

Status cuDevicePrimaryCtxRelease_v2(int /*device*/) {
  return kSuccess;
}

Status cuCtxPushCurrent_v2(Context context) {
  if (context_depth == std::ssize(context_stack)) {
    report("contexts are pushed and never popped");
  }
  context_stack[context_depth++] = context;
  return kSuccess;
}

Status cuCtxPopCurrent_v2(Context* context) {
  if (context_depth == 0) {
    report("a context is popped that was never pushed");
  }
  *context = context_stack[--context_depth];
  return kSuccess;
}

Status cuMemAlloc_v2(Pointer* address, std::size_t bytes) {
  return allocate(address, bytes, false);
}

Status cuMemFree_v2(Pointer address) {
  return release(address, false);
}

Status cuMemAllocHost_v2(void** data, std::size_t bytes) {
  Pointer address = 0;
  const Status status = allocate(&address, bytes, true);
  *data = std::bit_cast<void*>(address);
  return status;
}

Status cuMemFreeHost(void* data) {
  return release(reinterpret_cast<Pointer>(data), true);
}

Status cuMemGetInfo_v2(std::size_t* left, std::size_t* total) {
  return in_context([&] {
    *left = kCapacity - driver().device_bytes;
    *total = kCapacity;
    return kSuccess;
  });
}

Status cuPointerGetAttribute(void* value, int attribute, Pointer address) {
  const std::lock_guard lock(driver().mutex);
  const Allocation* allocation = driver().find(address, 1);
  if (allocation == nullptr) {
    return kInvalidValue;
  }
  const int type = allocation->device == kPinned ? kHostMemory : kDeviceMemory;
  *static_cast<int*>(value) =
      attribute == kPointerMemoryType ? type : std::max(allocation->device, 0);
  return kSuccess;
}

Status cuModuleLoadData(Module* module, const void* binary) {
  return in_context([&] {
    void* library = dlopen(static_cast<const char*>(binary) + kBinaryStart.size(), RTLD_NOW);
    if (library == nullptr) {
      return kInvalidImage;
    }
    auto* describe = reinterpret_cast<DescribeKernel*>(dlsym(library, "describe_kernel"));
    *module = make_handle(OpaqueModule{{current_context(), describe}});
    return kSuccess;
  });
}

Status cuModuleUnload(Module module) {
  return destroy_handle(module);
}

Status cuModuleGetFunction(Entry* entry, Module module, const char* name) {
  *entry = &module->entry;
  return std::string_view(name) == "run" ? kSuccess : kInvalidValue;
}

Status cuFuncSetAttribute(Entry entry, int attribute, int value) {
  if (attribute != kEntrySharedBytes || value > most_shared_bytes()) {
    return kInvalidValue;
  }
  entry->most_shared_bytes = value;
  return kSuccess;
}

}  // namespace emulator
