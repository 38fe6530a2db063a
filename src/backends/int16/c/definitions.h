// The constants and functions of the exported file. Equal ones are defined once.
#pragma once

#include <map>

#include "backends/int16/stage.h"
#include "base/function_ref.h"

namespace lamina::int16 {

class CDefinitions {
 public:
  /// Gives the name of an array of the type that starts at `elements`.
  std::string array(DType dtype, const void* elements, int64_t count);

  /// Gives the statement that does the action. `pointer` spells where a binding starts.
  std::string call(const Action& action, FunctionRef<std::string(const Binding&)> pointer);

  std::string text() const;
  int64_t constant_bytes() const { return constant_bytes_; }

 private:
  /// `before` and `after` stand on either side of the name.
  std::string define(std::string_view stem, const std::string& before, const std::string& after,
                     int64_t bytes = 0);
  const std::pair<std::string, std::string>& arrays_of(const Matrix& matrix);
  std::string table_of(const Pwl& pwl);

  std::map<std::pair<std::string, std::string>, const std::string> names_;
  std::map<const Matrix*, std::pair<std::string, std::string>> matrices_;
  std::string text_;
  int64_t constant_bytes_ = 0;
  bool has_layers_ = false;
  bool has_pwls_ = false;
};

}  // namespace lamina::int16
