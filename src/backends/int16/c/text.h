// Pieces of C.
#pragma once

#include <fmt/format.h>

#include <set>
#include <string>

#include "base/shape.h"

namespace lamina::int16 {

/// Lines, indented by the blocks that are open.
class CText {
 public:
  template <class... Args>
  void line(fmt::format_string<Args...> format, Args&&... args) {
    text_.append(2 * depth_, ' ');
    text_ += fmt::format(format, std::forward<Args>(args)...) + "\n";
  }

  void indent() { ++depth_; }
  void open(std::string_view head);
  /// Until only that many are open.
  void close_to(int depth);
  int depth() const { return depth_; }

  /// Opens a loop and gives its counter, or gives "0" if it would run once.
  std::string loop(std::string counter, int64_t count);
  /// A loop for each axis, whose counters are the stem and the axis.
  std::vector<std::string> loops(std::string_view stem, Sizes shape);

  const std::string& text() const { return text_; }

 private:
  std::string text_;
  int depth_ = 0;
};

/// Such as "i0 * 8 + i1 - 2".
std::string weighted_sum(std::span<const std::string> counters, Sizes factors,
                         int64_t constant = 0);

/// "int16_t" or "int32_t". Throws `Unsupported` for any other type, naming the tensor.
std::string_view c_type(DType dtype, std::string_view name);

/// Makes identifiers of the model's names. No other text of the model gets into the C.
class CNames {
 public:
  /// Lower-case letters, digits and underscores, and not given before.
  std::string add(std::string_view stem, std::string_view name);

 private:
  std::set<std::string> taken_;
};

}  // namespace lamina::int16
