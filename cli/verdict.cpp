#include "verdict.h"

#include <algorithm>

#include "messages.h"
#include "step_tables.h"
#include "table.h"

namespace lamina::cli {
namespace {

std::string error_cell(double error) {
  // The library's figure for another shape, or NaN or infinity in other places.
  constexpr double kMismatch = 1e30;
  return error == 0 ? "0" : error >= kMismatch ? "mismatch" : fmt::format("{:.1e}", error);
}

std::string verdict_cell(const Json& entry) {
  return !entry.at("ok")                    ? "FAULT"
         : !entry.value("checked", true)    ? "unchecked"
         : entry.value("sensitive", false)  ? "sensitive"
         : entry.value("non_finite", false) ? "not finite"
                                            : "";
}

/// Such as `step 12, conv_direct for Conv+Relu at "stem"`.
std::string name_step(const Json& report, std::size_t number) {
  const Json& step = report.at("steps")[number];
  const std::string start = fmt::format("step {}, {}", number, kernel_cell(step, report));
  return step.at("nodes").empty() ? start
                                  : fmt::format("{} for {} at \"{}\"", start,
                                                join_texts(step.at("ops"), "+"), node_cell(step));
}

void print_checked_steps(const Json& report) {
  const bool has_noise = report.at("backend") == "int16";
  Table table{{"#", "kernel", "operators", has_noise ? "SNR" : "error", "so far", "", "node"}};
  for (const Json& step : report.at("steps")) {
    const bool has_values = (step.at("checked") && !has_noise) || step.at("accumulated_error") > 0;
    const auto cell = [&](const char* error, const char* ratio) {
      return has_noise && step.at(ratio).is_number() && step.at(error) > 0 && step.at(error) < 1
                 ? fmt::format("{:.1f} dB", step.at(ratio).get<double>())
                 : error_cell(step.at(error));
    };
    table.push_back({std::to_string(table.size() - 1), kernel_cell(step, report),
                     join_texts(step.at("ops"), "+"),
                     step.at("checked") ? cell("error", "snr_db") : "",
                     has_values ? cell("accumulated_error", "accumulated_snr_db") : "",
                     verdict_cell(step), node_cell(step)});
  }
  print_table("><[>><]", table);
}

void print_output_errors(std::string_view heading, const Json& entries, const char* key) {
  Table table;
  for (const Json& entry : entries) {
    table.push_back({text_of(entry.at("name")), error_cell(entry.at(key)), verdict_cell(entry)});
  }
  print_section(heading, "]><", table);
}

}  // namespace

void print_verification(const Json& report) {
  print_checked_steps(report);
  print_output_errors("Outputs, against the reference", report.at("outputs"), "accumulated_error");
  print_output_errors("Outputs, against the expected files", report.at("expected"), "error");

  const Json& steps = report.at("steps");
  const auto count = [&](const char* key, bool value) {
    return std::count_if(steps.begin(), steps.end(),
                         [&](const Json& step) { return step.at(key) == value; });
  };
  Table summary{{"Steps", fmt::format("{} checked, {} at fault", count("checked", true),
                                      count("ok", false))}};
  if (const auto sensitive = count("sensitive", true); sensitive > 0) {
    summary.push_back(
        {"Sensitive", counted(sensitive, "step") + " beyond the tolerance by rounding alone"});
  }
  for (const auto& [label, key] : {std::pair("First fault", "first_failure"),
                                   std::pair("First NaN or infinity", "first_non_finite")}) {
    if (!report.at(key).is_null()) {
      summary.push_back({label, name_step(report, report.at(key))});
    }
  }
  if (!report.at("reduced").is_null()) {
    summary.push_back({"Reduced to", text_of(report.at("reduced"))});
  }
  fmt::print("\n");
  print_table("<~", summary);
}

std::string first_difference(const Json& report) {
  if (const Json& number = report.at("first_failure"); !number.is_null()) {
    const Json& step = report.at("steps")[number.get<std::size_t>()];
    return printable(fmt::format("{}, is at fault: {}", name_step(report, number),
                                 text_of(step.at("difference"))));
  }
  for (const char* list : {"outputs", "expected"}) {
    for (const Json& entry : report.at(list)) {
      if (!entry.at("ok")) {
        return printable("an output differs: " + text_of(entry.at("difference")));
      }
    }
  }
  return {};
}

}  // namespace lamina::cli
