// Lamina's own declarations of CUDA's interfaces, against the toolkit's. Built where that is found.

#include <cuda.h>
#include <gtest/gtest.h>
#include <nvrtc.h>

#include <type_traits>
#include <vector>

#include "backends/gpu/drivers/cuda/api.h"

// From CUDA 13 on, the header gives the name to a later function with the same parameters.
#undef cuEventElapsedTime
#if CUDA_VERSION >= 12080
#define cuEventElapsedTime cuEventElapsedTime_v2
#endif

namespace lamina::test {
namespace {

using namespace gpu::cuda;

/// The size of the type, and then that of what it points at, unless that is opaque.
template <class T>
void describe_type(std::vector<std::size_t>& sizes) {
  // NOLINTBEGIN(bugprone-sizeof-expression)
  sizes.push_back(sizeof(T) + (std::is_pointer_v<T> ? 100 : 0));
  if constexpr (std::is_pointer_v<T> && requires { sizeof(std::remove_pointer_t<T>); }) {
    describe_type<std::remove_pointer_t<T>>(sizes);
  }
  // NOLINTEND(bugprone-sizeof-expression)
}

template <class Result, class... Parameters>
std::vector<std::size_t> describe_signature(Result (* /*function*/)(Parameters...)) {
  std::vector<std::size_t> sizes = {sizeof(Result)};
  (describe_type<Parameters>(sizes), ...);
  return sizes;
}

TEST(CudaDeclarations, FunctionsTakeWhatTheToolkitsDo) {
#define LAMINA_COMPARE(name, symbol, ...) \
  EXPECT_EQ(describe_signature(table.name), describe_signature(decltype (&(symbol))())) << #symbol;
  {
    const Api table;
    LAMINA_CUDA_FUNCTIONS(LAMINA_COMPARE)
  }
  const CompilerApi table;
  LAMINA_NVRTC_FUNCTIONS(LAMINA_COMPARE)
#undef LAMINA_COMPARE
}

TEST(CudaDeclarations, ConstantsAreTheToolkits){
#define LAMINA_COMPARE(name, value, theirs) EXPECT_EQ(name, theirs);
    LAMINA_CUDA_CONSTANTS(LAMINA_COMPARE)
#undef LAMINA_COMPARE
}

TEST(CudaDeclarations, StructsLieAsTheToolkitsDo) {
  using Kernel = CUDA_KERNEL_NODE_PARAMS_v2;
  EXPECT_EQ(offsetof(KernelNode, grid), offsetof(Kernel, gridDimX));
  EXPECT_EQ(offsetof(KernelNode, block), offsetof(Kernel, blockDimX));
  EXPECT_EQ(offsetof(KernelNode, shared_bytes), offsetof(Kernel, sharedMemBytes));
  EXPECT_EQ(offsetof(KernelNode, arguments), offsetof(Kernel, kernelParams));
  EXPECT_EQ(offsetof(CopyNode, from.memory_type), offsetof(CUDA_MEMCPY3D, srcMemoryType));
  EXPECT_EQ(offsetof(CopyNode, from.host), offsetof(CUDA_MEMCPY3D, srcHost));
  EXPECT_EQ(offsetof(CopyNode, from.device), offsetof(CUDA_MEMCPY3D, srcDevice));
  EXPECT_EQ(offsetof(CopyNode, from.pitch), offsetof(CUDA_MEMCPY3D, srcPitch));
  EXPECT_EQ(offsetof(CopyNode, to.memory_type), offsetof(CUDA_MEMCPY3D, dstMemoryType));
  EXPECT_EQ(offsetof(CopyNode, to.host), offsetof(CUDA_MEMCPY3D, dstHost));
  EXPECT_EQ(offsetof(CopyNode, to.device), offsetof(CUDA_MEMCPY3D, dstDevice));
  EXPECT_EQ(offsetof(CopyNode, to.height), offsetof(CUDA_MEMCPY3D, dstHeight));
  EXPECT_EQ(offsetof(CopyNode, bytes), offsetof(CUDA_MEMCPY3D, WidthInBytes));
  EXPECT_EQ(offsetof(CopyNode, depth), offsetof(CUDA_MEMCPY3D, Depth));
}

}  // namespace
}  // namespace lamina::test
