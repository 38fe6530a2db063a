#include "onnx/literals.h"

#include <algorithm>

#include "base/elements.h"
#include "lamina/error.h"
#include "onnx/text.h"

namespace lamina::onnx {

using Type = AttributeProto::Type;

Tensor Literals::shared_tensor(const AttributeProto& proto) {
  Tensor& shared = attribute_tensors_[proto.bytes.data()];
  if (!shared) {
    shared = proto.type == Type::tensor ? tensor(parse_tensor(proto.bytes))
                                        : tensor(parse_sparse_tensor(proto.bytes));
  }
  return shared;
}

Tensor Literals::constant(const AttributeProto& proto) {
  switch (proto.type) {
    case Type::tensor:
    case Type::sparse_tensor:
      return shared_tensor(proto);
    case Type::real:
      return make_tensor<float>({}, {proto.real});
    case Type::integer:
      return make_tensor<std::int64_t>({}, {proto.integer});
    case Type::reals:
      return make_tensor({std::ssize(proto.reals)}, proto.reals);
    case Type::integers:
      return make_tensor({std::ssize(proto.integers)}, proto.integers);
    case Type::string:
    case Type::strings:
      throw Unsupported(type_refusal(kStringType));
    default:
      throw InvalidModel("its Constant node holds no value");
  }
}

std::optional<Attribute> Literals::attribute(const AttributeProto& proto) {
  switch (proto.type) {
    case Type::real:
      return proto.real;
    case Type::integer:
      return proto.integer;
    case Type::string:
      return to_text(proto.bytes);
    case Type::tensor:
    case Type::sparse_tensor:
      return shared_tensor(proto);
    case Type::reals:
      return proto.reals;
    // Neither a type nor a value: only an empty list is written so.
    case Type::undefined:
    case Type::integers:
      return proto.integers;
    case Type::strings: {
      std::vector<std::string> texts(proto.strings.size());
      std::ranges::transform(proto.strings, texts.begin(), to_text);
      return texts;
    }
    default:
      return std::nullopt;
  }
}

}  // namespace lamina::onnx
