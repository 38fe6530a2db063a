// The files of --html, --trace and --reduce.
#pragma once

#include "commands.h"

namespace lamina::cli {

/// Refuses a file that cannot be written, so that no work is done in vain, and one that would
/// replace another that the command line names.
void check_report_files(const Request& request);

}  // namespace lamina::cli
