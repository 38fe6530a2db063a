// Element types, tensors that own their memory, and views of the caller's.
#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <string_view>
#include <type_traits>
#include <utility>
#include <vector>

#include "lamina/export.h"

namespace lamina {

/// The values are those of ONNX's `TensorProto.DataType`.
enum class DType {
  undefined = 0,
  float32 = 1,
  uint8 = 2,
  int8 = 3,
  uint16 = 4,
  int16 = 5,
  int32 = 6,
  int64 = 7,
  boolean = 9,
  float16 = 10,
  float64 = 11,
  uint32 = 12,
  uint64 = 13,
  bfloat16 = 16,
  /// Not one of ONNX's: the elements are themselves `Tensor`s. See `Tensor::sequence`.
  sequence = -1,
};

/// NumPy's name for the type, such as "float32" or "bool".
LAMINA_API std::string_view name_of(DType dtype);

/// Bytes in one element.
LAMINA_API std::size_t size_of(DType dtype);

class LAMINA_API Tensor;

/// The element type that C++'s `T` holds.
template <class T>
constexpr DType dtype_of() {
  static_assert(std::is_arithmetic_v<T> && sizeof(T) <= 8, "not an element type");
  constexpr bool kSigned = std::is_signed_v<T>;
  if constexpr (std::is_same_v<std::remove_cv_t<T>, bool>) {
    return DType::boolean;
  } else if constexpr (std::is_floating_point_v<T>) {
    return sizeof(T) == 4 ? DType::float32 : DType::float64;
  } else if constexpr (sizeof(T) == 1) {
    return kSigned ? DType::int8 : DType::uint8;
  } else if constexpr (sizeof(T) == 2) {
    return kSigned ? DType::int16 : DType::uint16;
  } else if constexpr (sizeof(T) == 4) {
    return kSigned ? DType::int32 : DType::uint32;
  } else {
    return kSigned ? DType::int64 : DType::uint64;
  }
}

using Shape = std::vector<std::int64_t>;

/// The step along each axis, counted in elements. It may be zero or negative.
using Strides = std::vector<std::int64_t>;

template <>
constexpr DType dtype_of<Tensor>() {
  return DType::sequence;
}

/// Where a tensor's elements are. Outside host memory they have no address: `data()` is null.
enum class Place {
  host,
  /// The memory of a GPU, as for a result of `Session::run` with `keep_on_device`.
  device,
  /// See `TensorView::texture`.
  texture,
};

/// Lamina's own record of elements that are not in host memory.
class Remote;

/// A dense row-major array. Copies of a tensor share its elements, which live as long as any does.
class LAMINA_API Tensor {
 public:
  /// No tensor, as in an empty optional: `dtype()` is undefined and it converts to false.
  Tensor() = default;

  /// The elements start out uninitialised.
  Tensor(DType dtype, Shape shape);

  /// Takes a share in memory that is aligned for `dtype` and large enough for `shape`.
  Tensor(DType dtype, Shape shape, std::shared_ptr<void> elements);

  /// An ONNX sequence: one axis, whose elements are tensors of one type.
  static Tensor sequence(std::vector<Tensor> items);

  /// Decodes an ONNX `TensorProto`, the content of a `.pb` file. Throws `InvalidInput`.
  static Tensor from_proto(const void* bytes, std::size_t size);

  explicit operator bool() const { return dtype_ != DType::undefined; }
  DType dtype() const { return dtype_; }
  const Shape& shape() const { return shape_; }
  std::int64_t size() const { return size_; }
  std::size_t bytes() const { return static_cast<std::size_t>(size_) * size_of(dtype_); }
  void* data() const { return elements_.get(); }
  Place place() const;

  /// Throws `InvalidInput` unless `T` is the element type and the place is the host.
  template <class T>
  T* data() const {
    expect(dtype_of<T>());
    return static_cast<T*>(data());
  }

 private:
  friend class TensorView;
  friend class Remote;

  void expect(DType dtype) const;

  DType dtype_ = DType::undefined;
  Shape shape_;
  std::int64_t size_ = 0;
  std::shared_ptr<void> elements_;
  std::shared_ptr<Remote> remote_;
};

/// An array in memory that the caller keeps alive. No strides means dense and row-major.
/// A view made from a pointer to const cannot receive an output.
class LAMINA_API TensorView {
 public:
  TensorView() = default;
  TensorView(DType dtype, const void* data, Shape shape, Strides strides = {});
  TensorView(DType dtype, void* data, Shape shape, Strides strides = {});
  /// Keeps the elements alive, so the tensor may be a temporary.
  TensorView(const Tensor& tensor);

  template <class T>
  TensorView(T* data, Shape shape, Strides strides = {})
      : TensorView(dtype_of<T>(), data, std::move(shape), std::move(strides)) {}

  /// Level 0 of the caller's GL_TEXTURE_2D, as pixels of the shape [1, height, width, 4]. Its
  /// format is GL_RGBA8 for uint8 and GL_RGBA16F for float16, where 1 stands for the level 255. It
  /// serves an input or an output in `Options::images`, with `Options::borrow_gl_context`.
  static TensorView texture(unsigned name, std::int64_t width, std::int64_t height,
                            DType dtype = DType::uint8);

  DType dtype() const { return dtype_; }
  const Shape& shape() const { return shape_; }
  /// One for each axis, also for a view that was made without them.
  const Strides& strides() const { return strides_; }
  const void* data() const { return data_; }
  bool writable() const { return writable_; }
  Place place() const;

  /// Points the view at other memory of the same form, without allocating.
  void rebind(const void* data);
  void rebind(void* data);

  /// A dense copy in host memory. For a tensor on a device, it waits for the run that computes it.
  Tensor copy() const;

 private:
  friend class Remote;

  DType dtype_ = DType::undefined;
  const void* data_ = nullptr;
  Shape shape_;
  Strides strides_;
  bool writable_ = false;
  std::shared_ptr<void> share_;
  std::shared_ptr<Remote> remote_;
};

}  // namespace lamina
