// The values that one model spells out: initializers, attributes and Constant nodes.
#pragma once

#include <optional>
#include <unordered_map>

#include "graph/attributes.h"
#include "onnx/external_data.h"
#include "onnx/proto.h"
#include "onnx/tensors.h"

namespace lamina::onnx {

/// Each call throws `InvalidModel` or `Unsupported`; the caller says of what.
class Literals {
 public:
  explicit Literals(ExternalData& external) : external_(external) {}

  Tensor tensor(const TensorProto& proto) { return decode(proto, external_); }
  Tensor tensor(const SparseTensorProto& proto) {
    return densify(proto, external_, sparse_bytes_left_);
  }

  /// The output of a Constant node that has this attribute.
  Tensor constant(const AttributeProto& proto);

  /// Nothing for a graph, which is the builder's to read, nor for the kinds that only operators
  /// which Lamina lacks take: types, and lists of tensors or graphs.
  std::optional<Attribute> attribute(const AttributeProto& proto);

 private:
  Tensor shared_tensor(const AttributeProto& proto);

  ExternalData& external_;
  /// By where they are in the file, so that all calls of a function share its tensors.
  std::unordered_map<const char*, Tensor> attribute_tensors_;
  std::int64_t sparse_bytes_left_ = kMaxDensifiedBytes;
};

}  // namespace lamina::onnx
