#include <lamina/cuda.h>
#include <lamina/lamina.h>

#include <algorithm>
#include <cmath>

// The driver's functions, so that no toolkit is needed.
extern "C" {
int cuDevicePrimaryCtxRetain(void** context, int device);
int cuCtxPushCurrent_v2(void* context);
int cuStreamCreate(void** stream, unsigned flags);
int cuStreamSynchronize(void* stream);
int cuMemAlloc_v2(void** memory, size_t bytes);
int cuMemAllocHost_v2(float** memory, size_t bytes);
int cuMemcpyHtoDAsync_v2(void* to, const void* from, size_t bytes, void* stream);
int cuMemcpyDtoHAsync_v2(void* to, const void* from, size_t bytes, void* stream);
}

int main() {
  constexpr size_t kInputs = 3 * 224 * 224;
  constexpr size_t kOutputs = 1000;
  lamina::Options options;
  options.backend = "cuda";
  options.fallback = false;
  lamina::Runner runner = lamina::Session("model.onnx", options).prepare({});

  void* context = nullptr;
  void* stream = nullptr;
  void* x = nullptr;
  void* y = nullptr;
  float* host = nullptr;
  cuDevicePrimaryCtxRetain(&context, 0);
  cuCtxPushCurrent_v2(context);
  cuStreamCreate(&stream, 1);
  cuMemAlloc_v2(&x, kInputs * sizeof(float));
  cuMemAlloc_v2(&y, kOutputs * sizeof(float));
  cuMemAllocHost_v2(&host, kInputs * sizeof(float));
  std::fill_n(host, kInputs, 1);
  cuMemcpyHtoDAsync_v2(x, host, kInputs * sizeof(float), stream);
#include "example_1.h"
  cuMemcpyDtoHAsync_v2(host, y, kOutputs * sizeof(float), stream);
  cuStreamSynchronize(stream);
  return std::abs(host[kOutputs - 1] - 3) < 0.01F ? 0 : 1;
}
