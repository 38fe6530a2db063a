// The session's options that the command line gives as NAME=VALUE.
#pragma once

#include <string>
#include <vector>

#include "lamina/session.h"

namespace lamina::cli {

struct Settings {
  /// Each is `NAME=NUMBERS` or `NAME=FILE`.
  std::vector<std::string> constants;
  /// Each is `NAME=FORMAT`, and then its settings.
  std::vector<std::string> images;
  /// Each is `OUTPUT=INPUT`.
  std::vector<std::string> state;
  /// Each is `NAME=N`.
  std::vector<std::string> context;
  /// One file, or each is `NAME=SCALE`.
  std::vector<std::string> scales;
  /// Each is `NAME=N`.
  std::vector<std::string> limits;
};

void apply_settings(const Settings& settings, Options& options);

}  // namespace lamina::cli
