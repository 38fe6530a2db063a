// What the commands that take a model do. They fail by throwing `lamina::Error`, or `Difference`.
#pragma once

#include <optional>
#include <string>

#include "inputs.h"
#include "lamina/session.h"
#include "report.h"
#include "settings.h"

namespace lamina::cli {

/// All that the command line can say. Each command reads the part that it has flags for.
struct Request {
  std::string model;
  Options session;
  Settings settings;
  InputOptions inputs;
  PictureOptions picture;
  Style style = Style::text;

  std::optional<std::string> output;
  std::optional<std::string> labels;
  int top = 5;
  std::optional<int> frame;
  int batch = 8;
  /// An earlier item of the same command has had the warnings about flags.
  bool is_repeat = false;

  /// Of the names in exported C.
  std::string prefix;

  ExplainOptions explain;
  ProfileOptions profile;
  bool steps = false;
  std::optional<std::string> trace;
  std::optional<std::string> html;
  std::optional<std::string> baseline;
  /// A fraction.
  double max_slowdown = 0.1;

  std::optional<double> tolerance;
  std::vector<std::string> expected;
  std::optional<std::string> reduce;
};

void run(const Request& request);
void info(const Request& request);
void explain(const Request& request);
void verify(const Request& request);
void bench(const Request& request);
void calibrate(const Request& request);
void export_c(const Request& request);

}  // namespace lamina::cli
