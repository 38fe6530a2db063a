#include "lamina/tensor.h"

#include <array>

#include "base/error.h"
#include "base/remote.h"
#include "base/shape.h"
#include "base/strided.h"
#include "base/watch.h"

namespace lamina {
namespace {

struct TypeRow {
  std::string_view name;
  std::size_t size;
};

constexpr TypeRow row_of(DType dtype) {
  switch (dtype) {
    case DType::float32:
      return {"float32", 4};
    case DType::uint8:
      return {"uint8", 1};
    case DType::int8:
      return {"int8", 1};
    case DType::uint16:
      return {"uint16", 2};
    case DType::int16:
      return {"int16", 2};
    case DType::int32:
      return {"int32", 4};
    case DType::int64:
      return {"int64", 8};
    case DType::boolean:
      return {"bool", 1};
    case DType::float16:
      return {"float16", 2};
    case DType::float64:
      return {"float64", 8};
    case DType::uint32:
      return {"uint32", 4};
    case DType::uint64:
      return {"uint64", 8};
    case DType::bfloat16:
      return {"bfloat16", 2};
    case DType::sequence:
      return {"sequence", sizeof(Tensor)};
    case DType::undefined:
      break;
  }
  return {"undefined", 0};
}

void check_form(DType dtype, const Shape& shape) {
  if (size_of(dtype) == 0) {
    throw InvalidInput("a tensor needs an element type");
  }
  check_shape(shape);
}

}  // namespace

std::string_view name_of(DType dtype) {
  return row_of(dtype).name;
}

std::size_t size_of(DType dtype) {
  return row_of(dtype).size;
}

Tensor::Tensor(DType dtype, Shape shape) : Tensor(dtype, std::move(shape), nullptr) {
  if (dtype == DType::sequence) {
    throw InvalidInput("a sequence is made from its items, by Tensor::sequence");
  }
  // Planning makes many lists of sizes. One block for elements and share count is far quicker.
  using Small = std::array<std::int64_t, 6>;
  if (bytes() <= sizeof(Small)) {
    elements_ = std::make_shared<Small>();
    return;
  }
  // The caller's own tensors have no limit.
  if (Watch::current() != nullptr) {
    check_tensor_bytes(static_cast<int64_t>(bytes()));
  }
  elements_ = allocate_charged(static_cast<int64_t>(bytes()));
}

Tensor Tensor::sequence(std::vector<Tensor> items) {
  for (const Tensor& item : items) {
    if (!item || item.dtype() == DType::sequence) {
      throw InvalidInput("the items of a sequence must be tensors");
    }
    if (item.dtype() != items[0].dtype()) {
      fail<InvalidInput>("the items of a sequence must have one type, not {} and {}",
                         name_of(items[0].dtype()), name_of(item.dtype()));
    }
  }
  const auto held = std::make_shared<std::vector<Tensor>>(std::move(items));
  return {DType::sequence, {std::ssize(*held)}, {held, held->data()}};
}

Tensor::Tensor(DType dtype, Shape shape, std::shared_ptr<void> elements)
    : dtype_(dtype), shape_(std::move(shape)), elements_(std::move(elements)) {
  check_form(dtype_, shape_);
  size_ = element_count(shape_);
}

void Tensor::expect(DType dtype) const {
  if (dtype != dtype_) {
    fail<InvalidInput>("the tensor holds {}, not {}", name_of(dtype_), name_of(dtype));
  }
  if (remote_ != nullptr) {
    throw InvalidInput("the tensor is on a device; TensorView::copy brings it to the host");
  }
}

Place Tensor::place() const {
  return remote_ != nullptr ? remote_->place() : Place::host;
}

TensorView::TensorView(DType dtype, const void* data, Shape shape, Strides strides)
    : dtype_(dtype), data_(data), shape_(std::move(shape)), strides_(std::move(strides)) {
  check_form(dtype_, shape_);
  if (strides_.empty()) {
    strides_ = dense_strides(shape_);
  } else if (strides_.size() != shape_.size()) {
    fail<InvalidInput>("the shape {} needs {} strides, not {}", to_string(shape_), shape_.size(),
                       strides_.size());
  }
}

TensorView::TensorView(DType dtype, void* data, Shape shape, Strides strides)
    : TensorView(dtype, static_cast<const void*>(data), std::move(shape), std::move(strides)) {
  writable_ = true;
}

TensorView::TensorView(const Tensor& tensor) {
  if (tensor) {
    *this = TensorView(tensor.dtype(), tensor.data(), tensor.shape());
    share_ = tensor.elements_;
    remote_ = tensor.remote_;
    writable_ = remote_ == nullptr;
  }
}

TensorView TensorView::texture(unsigned name, int64_t width, int64_t height, DType dtype) {
  if (dtype != DType::uint8 && dtype != DType::float16) {
    fail<InvalidInput>("a texture holds uint8 or float16, not {}", name_of(dtype));
  }
  TensorView view(dtype, static_cast<void*>(nullptr), {1, height, width, 4});
  view.remote_ = std::make_shared<RemoteTexture>(Texture{name, width, height, dtype});
  return view;
}

Place TensorView::place() const {
  return remote_ != nullptr ? remote_->place() : Place::host;
}

void TensorView::rebind(const void* data) {
  data_ = data;
  remote_ = nullptr;
  writable_ = false;
}

void TensorView::rebind(void* data) {
  data_ = data;
  remote_ = nullptr;
  writable_ = true;
}

Tensor TensorView::copy() const {
  if (dtype_ == DType::undefined) {
    return {};
  }
  if (dtype_ == DType::sequence) {
    std::vector<Tensor> items(element_count(shape_));
    for (int64_t index = 0; index < std::ssize(items); ++index) {
      items[index] = TensorView(static_cast<const Tensor*>(data_)[index]).copy();
    }
    return Tensor::sequence(std::move(items));
  }
  Tensor result(dtype_, shape_);
  if (remote_ != nullptr) {
    remote_->read(result.data(), result.bytes());
    return result;
  }
  copy_strided(shape_, size_of(dtype_), data_, strides_, result.data(), dense_strides(shape_));
  return result;
}

}  // namespace lamina
