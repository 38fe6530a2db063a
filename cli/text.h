// Reading the numbers and lists that users type, and showing their text.
#pragma once

#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "lamina/tensor.h"

namespace lamina::cli {

std::string_view trim(std::string_view text);

/// Only ASCII letters change.
std::string lower_case(std::string text);

/// The text with its control characters spelled out, so that a terminal shows and does not obey
/// them. A tab becomes a space.
std::string printable(std::string_view text);

/// The trimmed parts between any of the separators, empty ones too.
std::vector<std::string_view> split(std::string_view text, std::string_view separators);

/// "1x3x224x224" or "1,3,224,224". Absent unless each part is a whole number, zero or more.
std::optional<Shape> parse_sizes(std::string_view text);

/// "-1,0,16000". Absent unless each part is a whole number.
std::optional<std::vector<std::int64_t>> parse_integers(std::string_view text);

/// "0.5,0.5,0.5". Absent unless each part is a finite number.
std::optional<std::vector<double>> parse_numbers(std::string_view text);

}  // namespace lamina::cli
