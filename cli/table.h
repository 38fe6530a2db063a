// Text in aligned columns.
#pragma once

#include <string>
#include <string_view>
#include <vector>

namespace lamina::cli {

using Table = std::vector<std::vector<std::string>>;

/// To standard output. `alignments` has '<' or '>' for each column.
void print_table(std::string_view alignments, const Table& rows);

}  // namespace lamina::cli
