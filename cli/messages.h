// Errors and remarks for the user, and the words that they share.
#pragma once

#include <fmt/core.h>

#include <cstdio>
#include <stdexcept>
#include <string>
#include <string_view>
#include <vector>

#include "lamina/error.h"
#include "lamina/value_info.h"
#include "text.h"

namespace lamina::cli {

/// Ends a command that has printed its result, with the status for a difference or regression.
class Difference : public std::runtime_error {
 public:
  using runtime_error::runtime_error;
};

/// Ends the command with the status for bad usage or input.
template <class... Args>
[[noreturn]] void refuse(fmt::format_string<Args...> format, Args&&... args) {
  throw InvalidInput(fmt::vformat(format, fmt::make_format_args(args...)));
}

/// While it lives, remarks that do not name this file begin with it.
class RemarkSubject {
 public:
  explicit RemarkSubject(std::string_view path);
  ~RemarkSubject();
  RemarkSubject(const RemarkSubject&) = delete;
  RemarkSubject& operator=(const RemarkSubject&) = delete;
};

void print_remark(std::string_view text);

/// A line on standard error, which keeps standard output for results.
template <class... Args>
void remark(fmt::format_string<Args...> format, Args&&... args) {
  print_remark(fmt::vformat(format, fmt::make_format_args(args...)));
}

/// Does `work`, and puts the file's name before any complaint about its content.
template <class Work>
auto about_file(std::string_view path, const Work& work) {
  try {
    return work();
  } catch (const InvalidInput& error) {
    refuse("\"{}\": {}", path, error.what());
  }
}

std::string join(const std::vector<std::string>& parts, std::string_view separator);

/// Such as `"image" float32 [batch,3,?,?]`.
std::string describe(const ValueInfo& value);

/// Such as `[1,3,224,224]`.
std::string describe(const Shape& shape);

/// Such as `"boxes", "scores"`.
std::string names_of(const std::vector<ValueInfo>& values);

/// A value of which every size is known.
ValueInfo info_of(const std::string& name, const Tensor& tensor);

}  // namespace lamina::cli
