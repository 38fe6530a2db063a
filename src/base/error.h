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

/// Call inside a `catch`: throws the error again, of the same kind, as "context: message".
[[noreturn]] void rethrow_with_context(std::string_view context);

}  // namespace lamina
