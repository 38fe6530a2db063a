#include "onnx/expansion.h"

#include <map>
#include <numeric>

#include "base/elements.h"
#include "base/error.h"

namespace lamina::onnx {
namespace {

const std::map<std::string_view, Results (*)(Expansion&)>& expansions() {
  static const auto table = [] {
    std::map<std::string_view, Results (*)(Expansion&)> rows;
    for (const auto family : {attention_expansions, deformable_expansions, fused_expansions,
                              normalization_expansions, quantized_expansions}) {
      for (const ExpansionRow& row : family()) {
        rows.emplace(row.type, row.expand);
      }
    }
    return rows;
  }();
  return table;
}

}  // namespace

Expansion::Expansion(Rewrite& rewrite)
    : edit(rewrite), inputs_left_(rewrite.node.inputs), left_(rewrite.node.attributes) {}

ValueId Expansion::input(std::size_t index) {
  optional(index);
  return edit.input(index);
}

ValueId Expansion::optional(std::size_t index) {
  if (index < inputs_left_.size()) {
    inputs_left_[index] = kNoValue;
  }
  return edit.node.input(index);
}

int64_t Expansion::integer(const std::string& name) {
  left_.erase(name);
  return edit.node.attributes.get<int64_t>(name);
}

int64_t Expansion::integer(const std::string& name, int64_t otherwise) {
  return attribute(name, otherwise);
}

float Expansion::real(const std::string& name, float otherwise) {
  return attribute(name, otherwise);
}

Attributes Expansion::attributes(std::initializer_list<const char*> names) {
  const Attributes::Map& all = edit.node.attributes.all();
  Attributes taken;
  for (const char* name : names) {
    if (const auto found = all.find(name); found != all.end()) {
      taken.set(name, found->second);
      left_.erase(name);
    }
  }
  return taken;
}

void Expansion::allow(const std::string& name, const Attribute& off) {
  const auto is_off = [&]<class T>(const T* value) {
    return value != nullptr && left_.get<T>(name, *value) == *value;
  };
  if (is_off(std::get_if<int64_t>(&off)) || is_off(std::get_if<float>(&off)) ||
      is_off(std::get_if<std::string>(&off))) {
    left_.erase(name);
  }
}

ValueId Expansion::operator()(const std::string& type, std::initializer_list<ValueId> inputs,
                              Attributes attributes) {
  return edit.before(type, inputs, std::move(attributes));
}

ValueId Expansion::index(int64_t value) {
  return edit.constant("index", make_tensor<int64_t>({}, {value}));
}

ValueId Expansion::plus(ValueId a, ValueId b) {
  if (a == kNoValue || b == kNoValue) {
    return a == kNoValue ? b : a;
  }
  return edit.before("Add", {a, b});
}

ValueId Expansion::cast(ValueId data, DType dtype) {
  return edit.before("Cast", {data}, {{"to", static_cast<int64_t>(dtype)}});
}

ValueId Expansion::widen(ValueId data) {
  if (edit.only_float32()) {
    return data;
  }
  const ValueId wide = edit.from_shapes("wide", {data}, [](const Arguments& inputs) {
    const DType dtype = inputs[0].dtype;
    return counting(is_floating(dtype) && size_of(dtype) == 2 ? DType::float32 : dtype, {});
  });
  return edit.before("CastLike", {data, wide});
}

ValueId Expansion::narrow(ValueId data, ValueId like) {
  return edit.only_float32() ? data : edit.before("CastLike", {data, like});
}

void Expansion::check_all_taken() const {
  if (!left_.all().empty()) {
    fail<Unsupported>("the attribute {}", left_.all().begin()->first);
  }
  for (std::size_t index = 0; index < inputs_left_.size(); ++index) {
    if (inputs_left_[index] != kNoValue) {
      fail<Unsupported>("input {}", index);
    }
  }
}

void expand(Rewrite& edit) {
  const auto row = expansions().find(edit.node.type);
  if (row == expansions().end()) {
    return;
  }
  try {
    Expansion expansion(edit);
    const Results results = row->second(expansion);
    expansion.check_all_taken();
    edit.replace(results);
  } catch (const Unsupported& what) {
    edit.refuse(what.what());
  }
}

Tensor counting(DType dtype, const Shape& shape, int64_t first) {
  const Tensor tensor(dtype, shape);
  std::vector<int64_t> values(tensor.size());
  std::iota(values.begin(), values.end(), first);
  store(values, tensor);
  return tensor;
}

}  // namespace lamina::onnx
