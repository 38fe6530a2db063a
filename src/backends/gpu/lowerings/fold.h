// Calls of fold.kernel, for all that reduces some axes of a tensor.
#pragma once

#include "backends/gpu/lowerings/families.h"

namespace lamina::gpu {

class Fold {
 public:
  /// As in fold.kernel.
  enum class Method : std::uint8_t { sum, largest, smallest, product, moments, exponentials };

  /// `term` is an expression of the quad `x`. Folding several axes is taken for folding an image,
  /// which is done in parts at any size, so that a larger one needs no other kernel.
  Fold(Lowering& lowering, StepWriter& step, ValueId input, std::vector<bool> folded, Method method,
       std::string_view term = "x");

  /// Of any view. `layout` is the order in which it is walked, and that of the results.
  Fold(Lowering& lowering, StepWriter& step, Shape shape, Array x, std::optional<Layout> layout,
       std::vector<bool> folded, Method method, std::string_view term = "x");

  /// Writes one result for each item: `summary`, an expression of `state` and of `term_count`. The
  /// result has the folded axes with size one, or not at all.
  void summarize(ValueId result, std::string_view summary, Tail tail);

  /// Writes one result for each term: `applied`, an expression of `x`, `state` and `summary`.
  void apply(ValueId result, std::string_view summary, std::string_view applied, const Tail& tail);
  void apply(const Array& y, std::string_view summary, std::string_view applied, const Tail& tail);

  /// For those expressions.
  float epsilon = 0;

 private:
  /// `parts` is the number of groups that share an item in this call.
  Call make_call(bool writes_parts, int64_t parts) const;
  void finish(Call call, std::string_view summary, const Array& y, const Tail& tail);

  Lowering& lowering_;
  StepWriter& step_;
  Shape shape_;
  std::vector<bool> folded_;
  Method method_;
  std::string_view term_;
  Array x_;
  Layout layout_;
  Order kept_axes_;
  Order folded_axes_;
  bool is_along_lanes_ = false;
  int64_t items_ = 0;
  int64_t terms_ = 0;
  int64_t width_ = 1;
  int64_t parts_ = 1;
  /// Where the parts' states are, if it has parts.
  std::optional<Array> states_;
};

}  // namespace lamina::gpu
