// What each command prints on standard output: text for people, or JSON.
#pragma once

#include <string>
#include <vector>

#include "labels.h"
#include "lamina/lamina.h"

namespace lamina::cli {

enum class Style { text, json };

struct RunResult {
  Named<Tensor> outputs;
  /// The file that each output went to; empty without `-o`.
  Named<std::string> files;
  /// Empty without `--labels`.
  Rankings rankings;
};

struct BenchResult {
  /// From `Session::profile`.
  std::string profile;
  double load_ms;
  /// The first run also plans, and packs the weights.
  double first_run_ms;
};

void report_run(const RunResult& result, Style style);
void report_info(const std::string& info, Style style);
void report_explanation(const std::string& explanation, Style style);
/// JSON always has the steps.
void report_bench(const BenchResult& result, bool with_steps, Style style);
void report_devices(const std::vector<Device>& devices, Style style);

}  // namespace lamina::cli
