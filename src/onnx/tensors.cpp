#include "onnx/tensors.h"

#include <algorithm>
#include <array>
#include <cstring>
#include <span>

#include "base/elements.h"
#include "base/error.h"
#include "base/function_ref.h"
#include "base/shape.h"
#include "onnx/wire.h"

namespace lamina::onnx {
namespace {

/// A few bytes can declare a sparse tensor of any size. This is the most that a file could hold
/// in dense form, since protocol buffers end at 2 GiB.
constexpr int64_t kMaxDensifiedBytes = int64_t{1} << 31;

/// Indexed by `TensorProto.DataType`. Empty where `DType` has the type.
constexpr auto kForeignTypes = std::to_array<std::string_view>({"",
                                                                "",
                                                                "",
                                                                "",
                                                                "",
                                                                "",
                                                                "",
                                                                "",
                                                                "string",
                                                                "",
                                                                "",
                                                                "",
                                                                "",
                                                                "",
                                                                "complex64",
                                                                "complex128",
                                                                "",
                                                                "float8e4m3fn",
                                                                "float8e4m3fnuz",
                                                                "float8e5m2",
                                                                "float8e5m2fnuz",
                                                                "uint4",
                                                                "int4",
                                                                "float4e2m1",
                                                                "float8e8m0",
                                                                "uint2",
                                                                "int2",
                                                                "float6e2m3",
                                                                "float6e3m2"});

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
  const bool known = data_type > 0 && data_type < std::ssize(kForeignTypes);
  return known && kForeignTypes[data_type].empty() ? static_cast<DType>(data_type)
                                                   : DType::undefined;
}

std::string type_refusal(int64_t data_type) {
  const bool known = data_type > 0 && data_type < std::ssize(kForeignTypes);
  return fmt::format(
      "it has the element type {}, which Lamina does not support; export the model without it",
      known ? std::string(kForeignTypes[data_type]) : fmt::format("number {}", data_type));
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
  Tensor tensor(dtype, proto.dims);
  char* const elements = static_cast<char*>(tensor.data());
  char* end = elements;
  each_piece([&](std::string_view piece) { end = std::copy(piece.begin(), piece.end(), end); });
  if (dtype == DType::boolean) {
    std::replace_if(elements, end, [](char byte) { return byte != 0; }, 1);
  }
  return tensor;
}

Tensor decode(const SparseTensorProto& proto, ExternalData& external) {
  const Tensor values = decode(proto.values, external);
  const std::size_t size = size_of(values.dtype());
  const int64_t count = checked_count(proto.dims);
  if (count * size > kMaxDensifiedBytes) {
    fail<Unsupported>("it is sparse, and its dense form {} is past the limit of 2 GiB",
                      to_string(proto.dims));
  }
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
      throw InvalidInput("the tensor's elements are in another file; save it with them inside");
    }
    onnx::ExternalData none;
    return onnx::decode(proto, none);
  } catch (const InvalidModel& error) {
    fail<InvalidInput>("this is not an ONNX tensor, or is damaged or cut off: {}", error.what());
  } catch (const Unsupported& error) {
    fail<InvalidInput>("cannot read the tensor: {}", error.what());
  }
}

}  // namespace lamina
