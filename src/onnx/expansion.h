// Operators that Lamina has no kernels for, because a few others say the same.
#pragma once

#include <initializer_list>
#include <string>
#include <string_view>
#include <vector>

#include "onnx/rewrite.h"

namespace lamina::onnx {

/// One node while it is being spelled out in standard operators. Reading an input or an attribute
/// takes it; the node is refused for any that is left, so that nothing can be ignored by oversight.
/// To refuse it outright, throw `Unsupported` with the words that follow "TYPE with".
class Expansion {
 public:
  explicit Expansion(Rewrite& rewrite);

  /// Throws `InvalidModel` if the node lacks it.
  ValueId input(std::size_t index);
  /// Gives `kNoValue` if the node lacks it.
  ValueId optional(std::size_t index);

  std::int64_t integer(const std::string& name);
  std::int64_t integer(const std::string& name, std::int64_t otherwise);
  float real(const std::string& name, float otherwise);
  template <class T>
  T attribute(const std::string& name, const T& otherwise) {
    left_.erase(name);
    return edit.node.attributes.get<T>(name, otherwise);
  }
  /// Those of the named attributes that the node has.
  Attributes attributes(std::initializer_list<const char*> names);
  /// Takes the attribute only if it has the value that turns its feature off.
  void allow(const std::string& name, const Attribute& off);

  /// Adds a node, and gives its output.
  ValueId operator()(const std::string& type, std::initializer_list<ValueId> inputs,
                     Attributes attributes = {});
  ValueId list(const Shape& values) { return edit.integers("list", values); }
  ValueId index(std::int64_t value);
  /// The sum, where either may be `kNoValue`.
  ValueId plus(ValueId a, ValueId b);
  ValueId cast(ValueId data, DType dtype);
  /// Floats of 16 bits as float32, and the way back. Other floats stay as they are.
  ValueId widen(ValueId data);
  ValueId narrow(ValueId data, ValueId like);

  /// Throws `Unsupported` for an input or attribute that was not taken.
  void check_all_taken() const;

  Rewrite& edit;

 private:
  std::vector<ValueId> inputs_left_;
  Attributes left_;
};

/// For each output, a distinct value that an added node writes, or `kNoValue` if there is none.
using Results = std::vector<ValueId>;

struct ExpansionRow {
  std::string_view type;
  Results (*expand)(Expansion&);
};

std::vector<ExpansionRow> attention_expansions();
std::vector<ExpansionRow> deformable_expansions();
std::vector<ExpansionRow> fused_expansions();
std::vector<ExpansionRow> normalization_expansions();
std::vector<ExpansionRow> quantized_expansions();

/// Replaces the current node if its type has an expansion.
void expand(Rewrite& edit);

/// (a - a_zero_point) (b - b_zero_point) a_scale b_scale, as quantisers spell it. Each operand
/// lists its elements, its scale and its zero point, which may be `kNoValue`.
ValueId scaled_product(Expansion& op, const std::vector<ValueId>& a, const std::vector<ValueId>& b);

/// The operand of a product, with its last two axes swapped if it is `transposed` and no vector.
/// `batch` says that its first axis belongs behind the batch axes.
ValueId matrix_operand(Rewrite& edit, ValueId operand, bool transposed, bool batch);

/// The integers from `first`, in a tensor of that type and shape.
Tensor counting(DType dtype, const Shape& shape, std::int64_t first = 0);

}  // namespace lamina::onnx
