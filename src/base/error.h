// Throwing errors with formatted messages.
#pragma once

#include <fmt/core.h>

#include <string_view>
#include <utility>

#include "lamina/error.h"

namespace lamina {

template <class Kind, class... Args>
[[noreturn]] void fail(fmt::format_string<Args...> format, Args&&... args) {
  throw Kind(fmt::vformat(format, fmt::make_format_args(args...)));
}

/// For the public functions: the standard library's ways of running out of memory become ours.
template <class Work>
decltype(auto) reporting_exhaustion(const Work& work) {
  try {
    return work();
  } catch (const std::bad_alloc&) {
    throw DeviceError("out of memory");
  } catch (const std::length_error&) {
    throw DeviceError("out of memory");
  }
}

/// Call inside a `catch`: throws the error again, of the same kind, as "context: message".
[[noreturn]] void rethrow_with_context(std::string_view context);

}  // namespace lamina
