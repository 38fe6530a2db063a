#include "text.h"

#include <fmt/core.h>

#include <algorithm>
#include <cctype>
#include <charconv>
#include <cmath>

namespace lamina::cli {
namespace {

/// Lists are often pasted from Python, brackets and all.
std::string_view without_brackets(std::string_view text) {
  text = trim(text);
  const bool enclosed = (text.starts_with('[') && text.ends_with(']')) ||
                        (text.starts_with('(') && text.ends_with(')'));
  return enclosed ? text.substr(1, text.size() - 2) : text;
}

template <class T>
std::optional<std::vector<T>> parse_list(std::string_view text, std::string_view separators) {
  std::vector<T> values;
  for (const std::string_view part : split(without_brackets(text), separators)) {
    const char* begin = part.data();
    const char* end = begin + part.size();
    const auto parsed = std::from_chars(begin, end, values.emplace_back());
    if (parsed.ec != std::errc() || parsed.ptr != end || !std::isfinite(values.back())) {
      return std::nullopt;
    }
  }
  return values;
}

}  // namespace

std::string_view trim(std::string_view text) {
  constexpr std::string_view kSpace = " \t\r\n";
  text.remove_prefix(std::min(text.find_first_not_of(kSpace), text.size()));
  return text.substr(0, text.find_last_not_of(kSpace) + 1);
}

std::string lower_case(std::string text) {
  for (char& letter : text) {
    letter = static_cast<char>(std::tolower(static_cast<unsigned char>(letter)));
  }
  return text;
}

std::string printable(std::string_view text) {
  std::string shown;
  for (std::size_t index = 0; index < text.size(); ++index) {
    const auto byte = static_cast<unsigned char>(text[index]);
    const auto next = static_cast<unsigned char>(index + 1 < text.size() ? text[index + 1] : 0);
    if (byte == '\t') {
      shown += ' ';
    } else if (byte < 0x20 || byte == 0x7F) {
      shown += fmt::format("\\x{:02x}", byte);
    } else if (byte == 0xC2 && next >= 0x80 && next < 0xA0) {  // U+0080 to U+009F
      shown += fmt::format("\\x{:02x}", next);
      ++index;
    } else {
      shown += text[index];
    }
  }
  return shown;
}

std::vector<std::string_view> split(std::string_view text, std::string_view separators) {
  std::vector<std::string_view> parts;
  for (std::size_t start = 0; start <= text.size();) {
    const std::size_t end = std::min(text.find_first_of(separators, start), text.size());
    parts.push_back(trim(text.substr(start, end - start)));
    start = end + 1;
  }
  return parts;
}

std::optional<Shape> parse_sizes(std::string_view text) {
  if (text.find('-') != std::string_view::npos) {
    return std::nullopt;
  }
  return parse_list<std::int64_t>(text, "xX,");
}

std::optional<std::vector<std::int64_t>> parse_integers(std::string_view text) {
  return parse_list<std::int64_t>(text, ",");
}

std::optional<std::vector<double>> parse_numbers(std::string_view text) {
  return parse_list<double>(text, ",");
}

}  // namespace lamina::cli
