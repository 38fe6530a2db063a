// Turning a file's tensors into ones that own their memory.
#pragma once

#include <cstdint>
#include <string>

#include "lamina/tensor.h"
#include "onnx/external_data.h"
#include "onnx/proto.h"

namespace lamina::onnx {

/// The type for a `TensorProto.DataType`, or undefined if Lamina has none.
DType to_dtype(std::int64_t data_type);

constexpr std::int64_t kStringType = 8;

/// The name of a type that Lamina lacks, and the message for a value of it.
std::string type_name(std::int64_t data_type);
std::string type_refusal(std::int64_t data_type);

/// Allocates only once the elements are known to be there. Throws `InvalidModel` or `Unsupported`;
/// the caller puts the tensor's name in front.
Tensor decode(const TensorProto& proto, ExternalData& external);

/// A few bytes can declare a sparse tensor of any size. This is the most that a model could hold
/// in dense form, since a protocol buffer ends at 2 GiB.
constexpr std::int64_t kMaxDensifiedBytes = std::int64_t{1} << 31;

/// The dense form, under the same terms. Its size is taken from `bytes_left`.
Tensor densify(const SparseTensorProto& proto, ExternalData& external, std::int64_t& bytes_left);

}  // namespace lamina::onnx
