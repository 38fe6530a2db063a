// What has become worse between two reports on one model.
#pragma once

#include "snapshot.h"

namespace lamina::cli {

struct Regression {
  /// "lost_fusion", "fallback", "added_copy" or "slowdown".
  std::string kind;
  std::string message;
  /// Further lines.
  std::vector<std::string> details;
};

/// Lost fusions, nodes that fell back, and added copies.
std::vector<Regression> compare_steps(const Snapshot& before, const Snapshot& now);

/// Both are timed. `most` is a fraction.
std::optional<Regression> compare_times(const Snapshot& before, const Snapshot& now, double most);

}  // namespace lamina::cli
