// The report of `verify`, as text for people.
#pragma once

#include <string>

#include "figures.h"

namespace lamina::cli {

void print_verification(const Json& report);

/// One line on what is wrong, for a report that is not ok.
std::string first_difference(const Json& report);

}  // namespace lamina::cli
