#include "table.h"

#include <fmt/core.h>

#include <algorithm>

namespace lamina::cli {
namespace {

/// One column for each UTF-8 character.
std::size_t width_of(std::string_view text) {
  return std::ranges::count_if(text, [](char byte) { return (byte & 0xC0) != 0x80; });
}

}  // namespace

void print_table(std::string_view alignments, const Table& rows) {
  std::vector<std::size_t> widths(alignments.size());
  for (const auto& row : rows) {
    for (std::size_t column = 0; column < row.size(); ++column) {
      widths[column] = std::max(widths[column], width_of(row[column]));
    }
  }
  for (const auto& row : rows) {
    std::string line;
    for (std::size_t column = 0; column < row.size(); ++column) {
      const std::string padding(widths[column] - width_of(row[column]), ' ');
      line += alignments[column] == '<' ? row[column] + padding : padding + row[column];
      line += "  ";
    }
    line.erase(line.find_last_not_of(' ') + 1);
    fmt::print("{}\n", line);
  }
}

}  // namespace lamina::cli
