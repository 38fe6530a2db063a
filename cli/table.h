// Text in aligned columns.
#pragma once

#include <string>
#include <string_view>
#include <vector>

namespace lamina::cli {

using Table = std::vector<std::vector<std::string>>;

/// To standard output. `alignments` has a character for each column: '<' for left and '>' for
/// right, or one of these for a left-aligned column that gives way where a line would be too long:
///
///   '['  loses the end of a long cell
///   ']'  loses its start
///   '~'  goes on in further lines; only the last column can
///
/// A line may be as long as `COLUMNS` says, or else the terminal, or else 100 characters.
void print_table(std::string_view alignments, const Table& rows);

}  // namespace lamina::cli
