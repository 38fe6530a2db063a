// What `run`, `info` and `devices` print on standard output: text for people, or JSON.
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

void report_run(const RunResult& result, Style style);
void report_info(const std::string& info, Style style);
void report_devices(const std::vector<Device>& devices, Style style);

}  // namespace lamina::cli
