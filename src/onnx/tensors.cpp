#include "onnx/tensors.h"

#include <algorithm>
#include <array>
#include <cstring>
#include <utility>

#include "base/allowance.h"
#include "base/error.h"
#include "base/function_ref.h"
#include "base/shape.h"
#include "onnx/wire.h"

namespace lamina::onnx {
namespace {

/// The values of `TensorProto.DataType` that `DType` lacks.
constexpr auto kForeignTypes = std::to_array<std::pair<int64_t, std::string_view>>({
    {kStringType, "string"},
    {14, "complex64"},
    {15, "complex128"},
    {17, "float8e4m3fn"},
    {18, "float8e4m3fnuz"},
    {19, "float8e5m2"},
    {20, "float8e5m2fnuz"},
    {21, "uint4"},
    {22, "int4"},
    {23, "float4e2m1"},
    {24, "float8e8m0"},
    {25, "uint2"},
    {26, "int2"},
    {27, "float6e2m3"},
    {28, "float6e3m2"},
});

int64_t checked_count(const Shape& shape) {
  try {
    check_shape(shape);
  } catch (const InvalidInput& error) {
    throw InvalidModel(error.what());
  }
  return element_count(shape);
}

TensorProto::Field typed_field(DType dtype) {
  switch (dtype) {
    case DType::float32:
      return TensorProto::float_data;
    case DType::float64:
      return TensorProto::double_data;
    case DType::int64:
      return TensorProto::int64_data;
    case DType::uint32:
    case DType::uint64:
      return TensorProto::uint64_data;
    default:
      return TensorProto::int32_data;
  }
}

/// Visits the bytes of the elements in order, in pieces.
void each_typed_piece(const TensorProto& proto, DType dtype,
                      FunctionRef<void(std::string_view)> visit) {
  const TensorProto::Field number = typed_field(dtype);
  const std::size_t size = size_of(dtype);
  for (Fields field(proto.bytes); field.next();) {
    if (field.number() != number) {
      continue;
    }
    if (number == TensorProto::float_data || number == TensorProto::double_data) {
      visit(field.fixed_elements(size));
    } else {
      // The low bytes are the element, also for 16-bit floats, which are stored as their bits.
      field.each_integer([&](int64_t value) {
        value = dtype == DType::boolean ? value != 0 : value;
        visit({reinterpret_cast<const char*>(&value), size});
      });
    }
  }
}

}  // namespace

DType to_dtype(int64_t data_type) {
  const auto dtype = static_cast<DType>(data_type);
  return std::in_range<int>(data_type) && size_of(dtype) > 0 ? dtype : DType::undefined;
}

std::string type_name(int64_t data_type) {
  for (const auto& [number, name] : kForeignTypes) {
    if (number == data_type) {
      return std::string(name);
    }
  }
  return fmt::format("number {}", data_type);
}

std::string type_refusal(int64_t data_type) {
  return fmt::format(
      "it has the element type {}, which Lamina does not support; export the model without it",
      type_name(data_type));
}

Tensor decode(const TensorProto& proto, ExternalData& external) {
  if (proto.data_type <= 0) {
    throw InvalidModel("it has no element type");
  }
  const DType dtype = to_dtype(proto.data_type);
  if (dtype == DType::undefined) {
    throw Unsupported(type_refusal(proto.data_type));
  }
  if (proto.segmented) {
    throw Unsupported("it is stored in segments, which Lamina does not support; save it whole");
  }
  const std::size_t needed = checked_count(proto.dims) * size_of(dtype);
  const std::string_view raw =
      proto.external ? external.find(proto.external_data, needed) : proto.raw_data;
  const auto each_piece = [&](FunctionRef<void(std::string_view)> visit) {
    raw.empty() ? each_typed_piece(proto, dtype, visit) : visit(raw);
  };

  std::size_t present = 0;
  each_piece([&](std::string_view piece) { present += piece.size(); });
  if (present != needed) {
    fail<InvalidModel>("{} {} needs {} bytes, but it holds {}", name_of(dtype),
                       to_string(proto.dims), needed, present);
  }
  const bool is_aligned = reinterpret_cast<std::uintptr_t>(raw.data()) % size_of(dtype) == 0;
  if (!raw.empty() && is_aligned && dtype != DType::boolean) {
    if (std::shared_ptr<void> mapped = external.share(raw)) {
      check_tensor_bytes(static_cast<int64_t>(needed));
      return {dtype, proto.dims, std::move(mapped)};
    }
  }
  Tensor tensor(dtype, proto.dims);
  char* const elements = static_cast<char*>(tensor.data());
  char* end = elements;
  each_piece([&](std::string_view piece) { end = std::copy(piece.begin(), piece.end(), end); });
  if (dtype == DType::boolean) {
    std::replace_if(elements, end, [](char byte) { return byte != 0; }, 1);
  }
  return tensor;
}

Tensor densify(const SparseTensorProto& proto, ExternalData& external, int64_t& bytes_left) {
  const Tensor values = decode(proto.values, external);
  const std::size_t size = size_of(values.dtype());
  const int64_t count = checked_count(proto.dims);
  if (count * size > bytes_left) {
    fail<Unsupported>(
        "it is sparse, and as {} it takes the model's sparse tensors past {} GiB; "
        "save it dense, as external data",
        to_string(proto.dims), kMaxDensifiedBytes >> 30);
  }
  bytes_left -= count * size;
  const Tensor indices =
      values.size() > 0 ? decode(proto.indices, external) : Tensor(DType::int64, {0});
  // Each value has either one index into the flattened tensor or one for each axis.
  const Shape extents = indices.shape().size() == 1 ? Shape{count} : proto.dims;
  if (indices.dtype() != DType::int64 || indices.size() != values.size() * std::ssize(extents)) {
    fail<InvalidModel>("its {} sparse values do not fit the indices {} {}", values.size(),
                       name_of(indices.dtype()), to_string(indices.shape()));
  }
  Tensor dense(values.dtype(), proto.dims);
  std::memset(dense.data(), 0, dense.bytes());
  const int64_t* index = indices.data<int64_t>();
  for (int64_t value = 0; value < values.size(); ++value) {
    int64_t position = 0;
    for (const int64_t extent : extents) {
      if (*index < 0 || *index >= extent) {
        fail<InvalidModel>("the sparse index {} is outside {}", *index, to_string(proto.dims));
      }
      position = position * extent + *index++;
    }
    std::memcpy(static_cast<char*>(dense.data()) + position * size,
                static_cast<const char*>(values.data()) + value * size, size);
  }
  return dense;
}

}  // namespace lamina::onnx

namespace lamina {

Tensor Tensor::from_proto(const void* bytes, std::size_t size) {
  try {
    const onnx::TensorProto proto = onnx::parse_tensor({static_cast<const char*>(bytes), size});
    if (proto.external) {
      throw InvalidInput("its elements are in another file; save it with them inside");
    }
    onnx::ExternalData none;
    return onnx::decode(proto, none);
  } catch (const onnx::WireError&) {
    throw InvalidInput("this is not an ONNX tensor (a TensorProto), or it is damaged or cut off");
  } catch (const DeviceError&) {
    throw;
  } catch (const Error& error) {
    fail<InvalidInput>("cannot read the ONNX tensor: {}", error.what());
  }
}

}  // namespace lamina
