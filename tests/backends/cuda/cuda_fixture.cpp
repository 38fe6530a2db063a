#include "backends/cuda/cuda_fixture.h"

#include <cstring>

namespace lamina::test {
namespace {

using gpu::cuda::Api;
using gpu::cuda::cu;
using Counts = DriverCalls::Counts;

Api real_api;
Counts tally;

template <auto kFunction, int Counts::* kCounter, int kStep = 1>
void count_calls(Api& api) {
  api.*kFunction = [](auto... arguments) {
    tally.*kCounter += kStep;
    return (real_api.*kFunction)(arguments...);
  };
}

}  // namespace

CallerStream::CallerStream(int index) : device(cuda_device_at(index)) {
  const gpu::Device::Turn turn(device);
  device.check(cu().make_stream(&handle, gpu::cuda::kNonBlockingStream), "a test");
}

CallerStream::~CallerStream() {
  const gpu::cuda::CudaDevice::Scope scope(device);
  cu().wait_for_stream(handle);
  cu().destroy_stream(handle);
  for (const gpu::cuda::Pointer buffer : buffers_) {
    cu().free(buffer);
  }
}

void* CallerStream::upload(const Tensor& tensor) {
  const gpu::Device::Turn turn(device);
  void* staged =
      pinned_.emplace_back(std::make_unique<gpu::cuda::Pinned>(device, tensor.bytes()))->data;
  std::memcpy(staged, tensor.data(), tensor.bytes());
  device.check(cu().allocate(&buffers_.emplace_back(), tensor.bytes()), "a test");
  device.check(cu().upload(buffers_.back(), staged, tensor.bytes(), handle), "a test");
  return std::bit_cast<void*>(buffers_.back());
}

Tensor CallerStream::download(const void* from, DType dtype, const Shape& shape) {
  const gpu::Device::Turn turn(device);
  Tensor tensor(dtype, shape);
  const gpu::cuda::Pinned staged(device, tensor.bytes());
  device.check(
      cu().download(staged.data, std::bit_cast<gpu::cuda::Pointer>(from), tensor.bytes(), handle),
      "a test");
  device.check(cu().wait_for_stream(handle), "a test");
  std::memcpy(tensor.data(), staged.data, tensor.bytes());
  return tensor;
}

DriverCalls::DriverCalls() {
  Api& api = const_cast<Api&>(cu());
  real_api = api;
  tally = {};
  count_calls<&Api::launch, &Counts::kernels>(api);
  count_calls<&Api::upload, &Counts::copies>(api);
  count_calls<&Api::download, &Counts::copies>(api);
  count_calls<&Api::instantiate, &Counts::graphs_made>(api);
  count_calls<&Api::change_kernel, &Counts::kernels_changed>(api);
  count_calls<&Api::wait_for_event, &Counts::waits>(api);
  count_calls<&Api::allocate, &Counts::buffers_held>(api);
  count_calls<&Api::allocate_pinned, &Counts::buffers_held>(api);
  count_calls<&Api::free, &Counts::buffers_held, -1>(api);
  count_calls<&Api::free_pinned, &Counts::buffers_held, -1>(api);
  api.launch_graph = [](gpu::cuda::GraphHandle graph, gpu::cuda::Stream stream) {
    ++tally.graphs_launched;
    tally.last_graph_stream = stream;
    return real_api.launch_graph(graph, stream);
  };
}

DriverCalls::~DriverCalls() {
  const_cast<Api&>(cu()) = real_api;
}

Counts DriverCalls::take() {
  return std::exchange(tally, {});
}

}  // namespace lamina::test
