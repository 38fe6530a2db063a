// The elements of tensors that are not in host memory.
#pragma once

#include <memory>

#include "lamina/error.h"
#include "lamina/tensor.h"

namespace lamina {

/// Dense and row-major, of the tensor's own type.
class Remote {
 public:
  virtual ~Remote() = default;

  virtual Place place() const = 0;

  /// Waits for whatever computes the elements.
  virtual void read(void* to, std::size_t bytes) const = 0;

  /// Null in host memory.
  static const std::shared_ptr<Remote>& of(const Tensor& tensor) { return tensor.remote_; }
  static const std::shared_ptr<Remote>& of(const TensorView& view) { return view.remote_; }

  static Tensor tensor(DType dtype, Shape shape, std::shared_ptr<Remote> elements) {
    Tensor result(dtype, std::move(shape), nullptr);
    result.remote_ = std::move(elements);
    return result;
  }
};

/// Level 0 of a GL_TEXTURE_2D.
struct Texture {
  unsigned name = 0;
  std::int64_t width = 0;
  std::int64_t height = 0;
  /// uint8 for GL_RGBA8, float16 for GL_RGBA16F.
  DType dtype = DType::uint8;
};

/// The caller's, unless `owner` keeps it alive.
class RemoteTexture final : public Remote {
 public:
  explicit RemoteTexture(const Texture& given, std::shared_ptr<const void> owner = {})
      : texture(given), owner_(std::move(owner)) {}

  Place place() const override { return Place::texture; }

  void read(void* /*to*/, std::size_t /*bytes*/) const override {
    throw InvalidInput("only a run of the gles backend with borrow_gl_context can read a texture");
  }

  const Texture texture;

 private:
  std::shared_ptr<const void> owner_;
};

/// The tensor itself if it is in host memory, or else a copy there.
inline Tensor on_host(const Tensor& tensor) {
  return Remote::of(tensor) == nullptr ? tensor : TensorView(tensor).copy();
}

}  // namespace lamina
