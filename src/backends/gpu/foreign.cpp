#include "backends/gpu/foreign.h"

#include <array>

#include "backends/gpu/drivers/drivers.h"
#include "base/error.h"
#include "base/strided.h"

namespace lamina::gpu {

Foreign::Foreign(TensorView elements, std::optional<void*> given_stream)
    : view(std::move(elements)), stream(given_stream) {
  const auto size = static_cast<int64_t>(size_of(view.dtype()));
  const auto address = reinterpret_cast<std::uintptr_t>(view.data());
  if (address % size != 0) {
    fail<InvalidInput>("the CUDA memory is not aligned for {}", name_of(view.dtype()));
  }
  constexpr int64_t kMostReach = std::numeric_limits<int32_t>::max();
  bytes_ = size;
  for (size_t axis = 0; axis < view.shape().size(); ++axis) {
    int64_t reach = 0;
    if (__builtin_mul_overflow(view.shape()[axis] - 1, view.strides()[axis], &reach) ||
        reach < -kMostReach || reach > kMostReach || bytes_ / size + std::abs(reach) > kMostReach) {
      fail<InvalidInput>("the strides {} reach past the limit of the GPU's 32-bit indices",
                         to_string(view.strides()));
    }
    bytes_ += std::abs(reach) * size;
    offset_ -= std::min<int64_t>(reach, 0) * size;
  }
  ImportedMemory imported = import_cuda_memory(address - offset_, bytes_, stream.value_or(nullptr));
  device = std::move(imported.device);
  memory = std::move(imported.memory);
}

void Foreign::read(void* to, std::size_t /*bytes*/) const {
  const Tensor whole(DType::uint8, {bytes_});
  const Device::Turn turn(*device);
  const std::unique_ptr<Queue> queue = device->make_queue();
  queue->download(*memory, whole.data(), bytes_);
  queue->submit();
  queue->wait();
  copy_strided(view.shape(), size_of(view.dtype()), whole.data<std::uint8_t>() + offset_,
               view.strides(), to, dense_strides(view.shape()));
}

bool Foreign::is_dense_in(int64_t grain) const {
  return is_dense(view.shape(), view.strides()) && bytes_ % grain == 0 &&
         reinterpret_cast<std::uintptr_t>(view.data()) % std::min<int64_t>(grain, 16) == 0;
}

bool Foreign::is_readable_in_place(const Gpu& gpu) const {
  // With few buffers for a kernel, whole ones are first gathered into one.
  return is_dense_in(gpu.settings.has_least_limits ? 32 : 4);
}

bool Foreign::is_writable_in_place() const {
  return is_dense_in(kLanes * static_cast<int64_t>(size_of(view.dtype())));
}

void Foreign::copy_to(Gpu& gpu, Queue& queue, Memory& dense) const {
  copy(gpu, queue, dense, false);
}

void Foreign::copy_from(Gpu& gpu, Queue& queue, Memory& dense) const {
  copy(gpu, queue, dense, true);
}

void Foreign::copy(Gpu& gpu, Queue& queue, Memory& dense, bool writes) const {
  const size_t size = size_of(view.dtype());
  const Array own{{0, offset_}, view.dtype(), false, view.strides()};
  const Array other{{1, 0}, view.dtype(), false, dense_strides(view.shape())};
  Call call("strided_copy", 256);
  call.walk(view.shape(), row_major(view.shape().size()), kNoAxis);
  call.define("ELEMENT", size == 1   ? "char"
                         : size == 2 ? "short"
                         : size == 4 ? "int"
                                     : "long long");
  call.bind_and_follow("x", writes ? other : own, Call::Use::read_elements);
  call.bind_and_follow("y", writes ? own : other, Call::Use::update);
  call.launch(call.walked_rows());
  Gpu::record(queue, gpu.compile(std::move(call)), std::array{memory.get(), &dense});
}

}  // namespace lamina::gpu
