#include "onnx/functions.h"

#include <algorithm>

#include "base/error.h"
#include "onnx/text.h"

namespace lamina::onnx {
namespace {

/// About the memory that a node or a value takes, beside its name and attributes.
constexpr std::size_t kItemBytes = 128;
/// Room for some 250,000 typical nodes.
constexpr std::size_t kMaxInlinedBytes = std::size_t{256} << 20;

}  // namespace

Bindings bind_attributes(const NodeProto& node, const Bindings& enclosing) {
  Bindings bindings;
  for (const AttributeProto& attribute : node.attributes) {
    if (attribute.reference.empty()) {
      bindings[attribute.name] = &attribute;
    } else if (const auto found = enclosing.find(attribute.reference); found != enclosing.end()) {
      bindings[attribute.name] = found->second;
    }
  }
  return bindings;
}

Functions::Functions(const std::vector<FunctionProto>& functions) {
  for (const FunctionProto& function : functions) {
    functions_[{function.domain, function.name, function.overload}] = &function;
  }
}

const FunctionProto* Functions::find(const NodeProto& node) const {
  const auto found = functions_.find({node.domain, node.type, node.overload});
  return found == functions_.end() ? nullptr : found->second;
}

void Functions::enter(const FunctionProto& function) {
  if (std::ranges::count(active_, &function) > 0) {
    fail<InvalidModel>("the function \"{}\" calls itself, which ONNX does not allow",
                       to_text(function.name));
  }
  active_.push_back(&function);
  charge(kItemBytes * (function.inputs.size() + function.outputs.size() + function.defaults.size() +
                       function.opsets.size()));
}

void Functions::charge(const NodeProto& node, const Bindings& attributes, std::size_t prefix_size) {
  std::size_t bytes = kItemBytes * (1 + node.attributes.size()) + prefix_size + node.name.size() +
                      node.domain.size() + node.type.size();
  for (const auto* names : {&node.inputs, &node.outputs}) {
    for (const std::string_view name : *names) {
      bytes += kItemBytes + prefix_size + name.size();
    }
  }
  for (const auto& [name, attribute] : attributes) {
    bytes +=
        name.size() + sizeof(std::int64_t) * (attribute->integers.size() + attribute->reals.size());
    // A tensor is decoded once, however many calls it serves.
    bytes += attribute->type == AttributeProto::Type::tensor ? 0 : attribute->bytes.size();
    for (const std::string_view text : attribute->strings) {
      bytes += kItemBytes + text.size();
    }
  }
  charge(bytes);
}

void Functions::charge(std::size_t bytes) {
  inlined_bytes_ += active_.empty() ? 0 : bytes;
  if (inlined_bytes_ > kMaxInlinedBytes) {
    fail<Unsupported>("the function \"{}\" expands to more nodes than Lamina accepts",
                      to_text(active_.front()->name));
  }
}

}  // namespace lamina::onnx
