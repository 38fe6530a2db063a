// `--baseline`: holding a report against an earlier one.
#pragma once

#include "figures.h"
#include "regressions.h"

namespace lamina::cli {

class Baseline {
 public:
  /// Refuses now, before the time of a run is spent, a file that will not do. With `max_slowdown`,
  /// a fraction, times are compared too.
  Baseline(std::string path, std::optional<double> max_slowdown);

  /// Adds the key "regressions". Refuses if the two cannot be compared, and warns of what else
  /// differs between their makings.
  void compare(Json& report);

  /// As text, on standard output.
  void print() const;

  /// Throws `Difference` if there was a regression.
  void conclude() const;

 private:
  void check_fit(const Snapshot& now) const;

  std::string path_;
  std::optional<double> max_slowdown_;
  Snapshot before_;
  std::vector<Regression> regressions_;
  /// In words, if times were compared.
  std::string change_;
};

}  // namespace lamina::cli
