// Checks of the files that a command is to write.
#pragma once

#include "commands.h"

namespace lamina::cli {

/// Refuses a file that cannot be written, so that no work is done in vain, and one that would
/// replace another that the command line names.
void check_report_files(const Request& request);

/// The same for any one file that a command writes.
void check_written_file(const Request& request, std::string_view flag, const std::string& path);

}  // namespace lamina::cli
