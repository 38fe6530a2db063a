// What `run`, `info` and `devices` print on standard output: text for people, or JSON.
#pragma once

#include <string>
#include <vector>

#include "figures.h"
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

/// The results of many runs. Text is printed as they come, and JSON at the end.
class ManyRunsReport {
 public:
  explicit ManyRunsReport(Style style) : style_(style) {}

  void add(const std::string& path, const RunResult& result);
  void add_failure(const std::string& path, const std::string& error);
  void finish() const;

 private:
  Style style_;
  Json results_ = Json::array();
};

void report_info(const std::string& info, Style style);
void report_devices(const std::vector<Device>& devices, Style style);

}  // namespace lamina::cli
