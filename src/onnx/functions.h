// A model's own functions, and the limits on what inlining them may cost.
#pragma once

#include <map>
#include <string_view>
#include <tuple>
#include <vector>

#include "onnx/proto.h"

namespace lamina::onnx {

/// Attributes by name, with no references left among them.
using Bindings = std::map<std::string_view, const AttributeProto*>;

/// The node's attributes, where a reference takes its value from the enclosing call's attributes.
/// One that refers to nothing is left out.
Bindings bind_attributes(const NodeProto& node, const Bindings& enclosing);

class Functions {
 public:
  explicit Functions(const std::vector<FunctionProto>& functions);

  /// The function that the node calls, or null.
  const FunctionProto* find(const NodeProto& node) const;

  /// These go around the inlining of a call. Throws `InvalidModel` for recursion.
  void enter(const FunctionProto& function);
  void leave() { active_.pop_back(); }

  /// Counts a node that is about to be added. Throws `Unsupported` once those inside calls add up
  /// to more than any real model has: a small file can nest calls that double at each level.
  void charge(const NodeProto& node, const Bindings& attributes, std::size_t prefix_size);
  void charge(std::size_t bytes);

 private:
  using Key = std::tuple<std::string_view, std::string_view, std::string_view>;

  std::map<Key, const FunctionProto*> functions_;
  std::vector<const FunctionProto*> active_;
  std::size_t inlined_bytes_ = 0;
};

}  // namespace lamina::onnx
