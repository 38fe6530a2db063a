// What a comparison needs of a report of `explain` or `bench`.
#pragma once

#include <cstdint>
#include <optional>
#include <set>
#include <string>
#include <string_view>
#include <vector>

namespace lamina::cli {

struct Snapshot {
  struct Step {
    std::string kernel;
    std::string backend;
    /// Each such as `Conv "stem"`. None for a step that the engine added.
    std::vector<std::string> nodes;
    /// The name of its first input.
    std::string input;
    /// Why the engine added it, or why it is not fused.
    std::string reason;
    double ms = 0;
  };

  /// Reads JSON in UTF-8 or UTF-16. Refuses anything but such a report.
  explicit Snapshot(std::string_view file);

  std::vector<Step> steps;
  /// All the file's nodes, also those in no step.
  std::set<std::string> nodes;
  std::optional<double> p50_ms;

  // What it was made with. Each is empty if the report does not say.
  std::string inputs;
  std::string backend;
  std::string precision;
  std::string processor;
  std::string isa;
  std::string threads;
};

}  // namespace lamina::cli
