// The reports of `explain` and `bench`, as text for people.
#pragma once

#include "figures.h"
#include "table.h"

namespace lamina::cli {

/// A table under a heading, unless it has no rows.
void print_section(std::string_view heading, std::string_view alignments, const Table& rows);

/// With its backend, if that is not the one asked for.
std::string kernel_cell(const Json& step, const Json& report);

/// The step's product if it has one, since a Pad or a scale may come before it. Else its first
/// node.
std::string node_cell(const Json& step);

void print_explanation(const Json& report);

/// The report is a profile with `load_ms` and `first_run_ms`.
void print_bench(const Json& report, bool with_steps);

}  // namespace lamina::cli
