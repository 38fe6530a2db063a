#include "table.h"

#include <fmt/core.h>
#include <sys/ioctl.h>
#include <unistd.h>

#include <algorithm>
#include <cstdlib>
#include <numeric>

#include "text.h"

namespace lamina::cli {
namespace {

constexpr std::string_view kColumnGap = "  ";

bool starts_character(char byte) {
  return (byte & 0xC0) != 0x80;
}

/// One column for each UTF-8 character.
std::size_t width_of(std::string_view text) {
  return std::ranges::count_if(text, starts_character);
}

/// The bytes of the first `count` characters.
std::size_t bytes_in(std::string_view text, std::size_t count) {
  const auto is_beyond = [&](char byte) { return starts_character(byte) && count-- == 0; };
  return std::ranges::find_if(text, is_beyond) - text.begin();
}

std::size_t longest_line() {
  const char* columns = std::getenv("COLUMNS");
  const Shape given = parse_sizes(columns != nullptr ? columns : "").value_or(Shape());
  if (given.size() == 1 && given[0] > 0) {
    return given[0];
  }
  winsize window{};
  return ioctl(STDOUT_FILENO, TIOCGWINSZ, &window) == 0 && window.ws_col > 0 ? window.ws_col : 100;
}

/// Narrows the widest of the columns that give way, until a line fits or they would say nothing.
void fit_widths(std::string_view alignments, std::vector<std::size_t>& widths) {
  constexpr std::size_t kNarrowest = 14;
  const std::size_t limit = longest_line();
  std::size_t length =
      std::accumulate(widths.begin(), widths.end(), (widths.size() - 1) * kColumnGap.size());
  for (; length > limit; --length) {
    std::size_t* widest = nullptr;
    for (std::size_t column = 0; column < widths.size(); ++column) {
      const bool gives_way = alignments[column] != '<' && alignments[column] != '>';
      if (gives_way && widths[column] > (widest != nullptr ? *widest : kNarrowest)) {
        widest = &widths[column];
      }
    }
    if (widest == nullptr) {
      return;
    }
    --*widest;
  }
}

/// Breaks at spaces, so a longer word sticks out.
std::string wrapped(std::string_view text, std::size_t width, std::size_t indent) {
  std::string lines;
  for (std::size_t fits = 0; (fits = bytes_in(text, width)) < text.size();) {
    std::size_t space = text.rfind(' ', fits);
    space = space != std::string_view::npos ? space : text.find(' ');
    if (space == std::string_view::npos) {
      break;
    }
    lines.append(text.substr(0, space)).append("\n").append(indent, ' ');
    text.remove_prefix(space + 1);
  }
  return lines.append(text);
}

std::string fitted(const std::string& cell, char alignment, std::size_t width, std::size_t indent) {
  const std::size_t own = width_of(cell);
  if (own <= width) {
    const std::string padding(width - own, ' ');
    return alignment == '>' ? padding + cell : cell + padding;
  }
  return alignment == '['   ? cell.substr(0, bytes_in(cell, width - 1)) + "…"
         : alignment == ']' ? "…" + cell.substr(bytes_in(cell, own - width + 1))
                            : wrapped(cell, width, indent);
}

}  // namespace

void print_table(std::string_view alignments, const Table& rows) {
  Table shown = rows;
  std::vector<std::size_t> widths(alignments.size());
  for (auto& row : shown) {
    for (std::size_t column = 0; column < row.size(); ++column) {
      row[column] = printable(row[column]);
      widths[column] = std::max(widths[column], width_of(row[column]));
    }
  }
  fit_widths(alignments, widths);
  for (const auto& row : shown) {
    std::string line;
    for (std::size_t column = 0; column < row.size(); ++column) {
      line += fitted(row[column], alignments[column], widths[column], width_of(line));
      line += kColumnGap;
    }
    line.erase(line.find_last_not_of(' ') + 1);
    fmt::print("{}\n", line);
  }
}

}  // namespace lamina::cli
