// The caller's own arrays on a CUDA device.
#pragma once

#include "backends/gpu/gpu.h"

namespace lamina::gpu {

/// Unlike any other `Remote`, it may have strides and has no padding behind it.
class Foreign final : public Remote {
 public:
  /// The view is not empty, and its pointer is the device's. See `cuda_view` for the stream.
  Foreign(TensorView elements, std::optional<void*> given_stream);

  /// Null if the elements are elsewhere.
  template <class Holder>
  static const Foreign* of(const Holder& tensor) {
    return dynamic_cast<const Foreign*>(Remote::of(tensor).get());
  }

  Place place() const override { return Place::device; }
  void read(void* to, std::size_t bytes) const override;

  /// Whether it can stand in for a plan's buffer: kernels read whole words, and write whole quads.
  bool is_readable_in_place(const Gpu& gpu) const;
  bool is_writable_in_place() const;

  /// Records a copy to or from a dense buffer.
  void copy_to(Gpu& gpu, Queue& queue, Memory& dense) const;
  void copy_from(Gpu& gpu, Queue& queue, Memory& dense) const;

  const TensorView view;
  const std::optional<void*> stream;
  std::shared_ptr<Device> device;
  /// From its lowest byte to its highest.
  std::shared_ptr<Memory> memory;

 private:
  bool is_dense_in(int64_t grain) const;
  void copy(Gpu& gpu, Queue& queue, Memory& dense, bool writes) const;

  /// In bytes: where the first element is in `memory`, and how large that is.
  int64_t offset_ = 0;
  int64_t bytes_ = 0;
};

}  // namespace lamina::gpu
