// A run's reports as one page for a browser.
#pragma once

#include <string>
#include <string_view>

#include "lamina/export.h"

namespace lamina {

/// HTML that needs no other file and no network: the graph, a table of the steps, a roofline plot,
/// memory over time and the error of each step.
///
/// `profile` is what `Session::profile` gave; that of `explain` makes a page without times.
/// `verification` is empty, or what `Session::verify` gave for the same inputs. Throws
/// `InvalidInput` if either is anything else.
LAMINA_API std::string report_page(std::string_view title, std::string_view profile,
                                   std::string_view verification = {});

}  // namespace lamina
