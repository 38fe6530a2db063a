// The part of CUDA's driver API and of NVRTC that Lamina calls, declared here so that building
// needs no toolkit. A test compares it with the toolkit's headers.
#pragma once

#include <cstddef>

namespace lamina::gpu::cuda {

using Status = int;
using Pointer = unsigned long long;
using Context = struct OpaqueContext*;
using Module = struct OpaqueModule*;
using Entry = struct OpaqueEntry*;
using Stream = struct OpaqueStream*;
using Event = struct OpaqueEvent*;
using GraphDraft = struct OpaqueGraphDraft*;
using GraphNode = struct OpaqueGraphNode*;
using GraphHandle = struct OpaqueGraphHandle*;
using Compilation = struct OpaqueCompilation*;

/// Each row has Lamina's name, the value, and the toolkit's name.
#define LAMINA_CUDA_CONSTANTS(X)                                                 \
  X(kSuccess, 0, CUDA_SUCCESS)                                                   \
  X(kInvalidValue, 1, CUDA_ERROR_INVALID_VALUE)                                  \
  X(kOutOfMemory, 2, CUDA_ERROR_OUT_OF_MEMORY)                                   \
  X(kNoDevice, 100, CUDA_ERROR_NO_DEVICE)                                        \
  X(kInvalidImage, 200, CUDA_ERROR_INVALID_IMAGE)                                \
  X(kUncorrectable, 214, CUDA_ERROR_ECC_UNCORRECTABLE)                           \
  X(kNotReady, 600, CUDA_ERROR_NOT_READY)                                        \
  X(kIllegalAddress, 700, CUDA_ERROR_ILLEGAL_ADDRESS)                            \
  X(kLaunchTimeout, 702, CUDA_ERROR_LAUNCH_TIMEOUT)                              \
  X(kContextDestroyed, 709, CUDA_ERROR_CONTEXT_IS_DESTROYED)                     \
  X(kAssertion, 710, CUDA_ERROR_ASSERT)                                          \
  X(kStackError, 714, CUDA_ERROR_HARDWARE_STACK_ERROR)                           \
  X(kLaunchFailed, 719, CUDA_ERROR_LAUNCH_FAILED)                                \
  X(kProcessorCount, 16, CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT)               \
  X(kMajorCapability, 75, CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR)          \
  X(kMinorCapability, 76, CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR)          \
  X(kMostSharedBytes, 97, CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_BLOCK_OPTIN) \
  X(kEntrySharedBytes, 8, CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES)       \
  X(kPointerMemoryType, 2, CU_POINTER_ATTRIBUTE_MEMORY_TYPE)                     \
  X(kPointerDevice, 9, CU_POINTER_ATTRIBUTE_DEVICE_ORDINAL)                      \
  X(kHostMemory, 1, CU_MEMORYTYPE_HOST)                                          \
  X(kDeviceMemory, 2, CU_MEMORYTYPE_DEVICE)                                      \
  X(kNonBlockingStream, 1, CU_STREAM_NON_BLOCKING)                               \
  X(kUntimedEvent, 2, CU_EVENT_DISABLE_TIMING)

// NOLINTNEXTLINE(bugprone-macro-parentheses)
#define LAMINA_DEFINE(name, value, theirs) constexpr int name = (value);
LAMINA_CUDA_CONSTANTS(LAMINA_DEFINE)
#undef LAMINA_DEFINE

/// CUDA_KERNEL_NODE_PARAMS_v2
struct KernelNode {
  Entry entry = nullptr;
  unsigned grid[3] = {1, 1, 1};
  unsigned block[3] = {1, 1, 1};
  unsigned shared_bytes = 0;
  void** arguments = nullptr;
  void** extra = nullptr;
  void* kernel = nullptr;
  Context context = nullptr;
};

/// CUDA_MEMCPY3D
struct CopyNode {
  struct End {
    std::size_t origin[4] = {};
    int memory_type = 0;
    void* host = nullptr;
    Pointer device = 0;
    void* array = nullptr;
    void* reserved = nullptr;
    std::size_t pitch = 0;
    std::size_t height = 0;
  };

  End from;
  End to;
  std::size_t bytes = 0;
  std::size_t height = 1;
  std::size_t depth = 1;
};

/// Each row has Lamina's name, the library's, and the parameters. All give a `Status`.
#define LAMINA_CUDA_FUNCTIONS(X)                                                                 \
  X(start, cuInit, unsigned)                                                                     \
  X(version, cuDriverGetVersion, int*)                                                           \
  X(error_name, cuGetErrorName, Status, const char**)                                            \
  X(count_devices, cuDeviceGetCount, int*)                                                       \
  X(get_device, cuDeviceGet, int*, int)                                                          \
  X(device_name, cuDeviceGetName, char*, int, int)                                               \
  X(device_attribute, cuDeviceGetAttribute, int*, int, int)                                      \
  X(retain_context, cuDevicePrimaryCtxRetain, Context*, int)                                     \
  X(release_context, cuDevicePrimaryCtxRelease_v2, int)                                          \
  X(push_context, cuCtxPushCurrent_v2, Context)                                                  \
  X(pop_context, cuCtxPopCurrent_v2, Context*)                                                   \
  X(wait_for_context, cuCtxSynchronize, void)                                                    \
  X(allocate, cuMemAlloc_v2, Pointer*, std::size_t)                                              \
  X(free, cuMemFree_v2, Pointer)                                                                 \
  X(memory_left, cuMemGetInfo_v2, std::size_t*, std::size_t*)                                    \
  X(allocate_pinned, cuMemAllocHost_v2, void**, std::size_t)                                     \
  X(free_pinned, cuMemFreeHost, void*)                                                           \
  X(pointer_attribute, cuPointerGetAttribute, void*, int, Pointer)                               \
  X(upload, cuMemcpyHtoDAsync_v2, Pointer, const void*, std::size_t, Stream)                     \
  X(download, cuMemcpyDtoHAsync_v2, void*, Pointer, std::size_t, Stream)                         \
  X(load_module, cuModuleLoadData, Module*, const void*)                                         \
  X(unload_module, cuModuleUnload, Module)                                                       \
  X(find_entry, cuModuleGetFunction, Entry*, Module, const char*)                                \
  X(set_entry_attribute, cuFuncSetAttribute, Entry, int, int)                                    \
  X(launch, cuLaunchKernel, Entry, unsigned, unsigned, unsigned, unsigned, unsigned, unsigned,   \
    unsigned, Stream, void**, void**)                                                            \
  X(make_stream, cuStreamCreate, Stream*, unsigned)                                              \
  X(destroy_stream, cuStreamDestroy_v2, Stream)                                                  \
  X(wait_for_stream, cuStreamSynchronize, Stream)                                                \
  X(make_stream_wait, cuStreamWaitEvent, Stream, Event, unsigned)                                \
  X(capture_state, cuStreamIsCapturing, Stream, int*)                                            \
  X(make_event, cuEventCreate, Event*, unsigned)                                                 \
  X(destroy_event, cuEventDestroy_v2, Event)                                                     \
  X(record_event, cuEventRecord, Event, Stream)                                                  \
  X(query_event, cuEventQuery, Event)                                                            \
  X(wait_for_event, cuEventSynchronize, Event)                                                   \
  X(time_between, cuEventElapsedTime, float*, Event, Event)                                      \
  X(make_draft, cuGraphCreate, GraphDraft*, unsigned)                                            \
  X(destroy_draft, cuGraphDestroy, GraphDraft)                                                   \
  X(add_kernel, cuGraphAddKernelNode_v2, GraphNode*, GraphDraft, const GraphNode*, std::size_t,  \
    const KernelNode*)                                                                           \
  X(add_copy, cuGraphAddMemcpyNode, GraphNode*, GraphDraft, const GraphNode*, std::size_t,       \
    const CopyNode*, Context)                                                                    \
  X(instantiate, cuGraphInstantiateWithFlags, GraphHandle*, GraphDraft, unsigned long long)      \
  X(change_kernel, cuGraphExecKernelNodeSetParams_v2, GraphHandle, GraphNode, const KernelNode*) \
  X(upload_graph, cuGraphUpload, GraphHandle, Stream)                                            \
  X(launch_graph, cuGraphLaunch, GraphHandle, Stream)                                            \
  X(destroy_graph, cuGraphExecDestroy, GraphHandle)

#define LAMINA_NVRTC_FUNCTIONS(X)                                                                \
  X(version, nvrtcVersion, int*, int*)                                                           \
  X(create, nvrtcCreateProgram, Compilation*, const char*, const char*, int, const char* const*, \
    const char* const*)                                                                          \
  X(destroy, nvrtcDestroyProgram, Compilation*)                                                  \
  X(compile, nvrtcCompileProgram, Compilation, int, const char* const*)                          \
  X(log_size, nvrtcGetProgramLogSize, Compilation, std::size_t*)                                 \
  X(log, nvrtcGetProgramLog, Compilation, char*)                                                 \
  X(binary_size, nvrtcGetCUBINSize, Compilation, std::size_t*)                                   \
  X(binary, nvrtcGetCUBIN, Compilation, char*)

// NOLINTNEXTLINE(bugprone-macro-parentheses)
#define LAMINA_DECLARE(name, symbol, ...) Status (*name)(__VA_ARGS__) = nullptr;
struct Api {
  LAMINA_CUDA_FUNCTIONS(LAMINA_DECLARE)
};

struct CompilerApi {
  LAMINA_NVRTC_FUNCTIONS(LAMINA_DECLARE)
};
#undef LAMINA_DECLARE

/// Opens the driver's library at the first call. Throws a `DeviceError` if it cannot.
const Api& cu();

}  // namespace lamina::gpu::cuda
