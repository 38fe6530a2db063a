#include "step_tables.h"

#include <algorithm>
#include <map>
#include <set>

#include "messages.h"
#include "table.h"
#include "text.h"

namespace lamina::cli {
namespace {

std::string output_cell(const Json& step) {
  return step.at("outputs").empty() ? "" : shape_of(step.at("outputs")[0]);
}

std::string place_cell(const Json& step) {
  if (step.at("outputs").empty()) {
    return "";
  }
  const Json& output = step.at("outputs")[0];
  return text_of(output.at(output.contains("offset") ? "offset" : "memory"));
}

void print_plan_steps(const Json& report) {
  Table table{{"#", "kernel", "operators", "output", "offset", "FLOP", "node"}};
  for (const Json& step : report.at("steps")) {
    const double flops = step.at("flops");
    table.push_back({std::to_string(table.size() - 1), kernel_cell(step, report),
                     join_texts(step.at("ops"), "+"), output_cell(step), place_cell(step),
                     flops > 0 ? std::string(trim(with_prefix(flops, ""))) : "", node_cell(step)});
  }
  print_table("><[<>>]", table);
}

/// Such as "sigmoid (41)", with its segments.
std::string pwl_cell(const Json& step) {
  return step.contains("pwl_segments")
             ? fmt::format("{} ({})", text_of(step.at("pwl")), text_of(step.at("pwl_segments")))
             : "";
}

void print_integer_steps(const Json& report) {
  Table table{{"#", "kernel", "PWL", "output", "bits", "scale", "node"}};
  for (const Json& step : report.at("steps")) {
    std::string kernel = kernel_cell(step, report);
    for (const char* trait : {"pool", "permuted", "inserted"}) {
      kernel += step.value(trait, false) ? fmt::format(", {}", trait) : "";
    }
    const Json scale = step.value("output_scale", Json());
    table.push_back({std::to_string(table.size() - 1), kernel, pwl_cell(step), output_cell(step),
                     step.contains("output_bits") ? text_of(step.at("output_bits")) : "",
                     scale.is_null() ? "" : fmt::format("{:.7g}", scale.get<double>()),
                     node_cell(step)});
  }
  print_table("><<<>>]", table);
  Table scales;
  for (const auto& [name, scale] : report.at("scales").items()) {
    scales.push_back({name, fmt::format("{}", scale.get<double>())});
  }
  print_section("Scales of the inputs and outputs", "]<", scales);
}

void print_saturations(const Json& report) {
  Table table;
  const Json& steps = report.at("steps");
  for (std::size_t number = 0; number < steps.size(); ++number) {
    if (const auto count = steps[number].value("saturations", std::size_t{0}); count > 0) {
      table.push_back({std::to_string(number), counted(count, "value"), node_cell(steps[number])});
    }
  }
  print_section("Saturated in a run", ">>]", table);
}

void print_added_steps(const Json& steps) {
  Table table;
  for (std::size_t number = 0; number < steps.size(); ++number) {
    if (steps[number].contains("reason")) {
      table.push_back({std::to_string(number), text_of(steps[number].at("reason"))});
    }
  }
  print_section("Added by the engine", ">~", table);
}

/// The nodes of one step share a line, and so do all if fusion is off.
void print_not_fused(const Json& entries) {
  if (!entries.empty() && entries[0].at("code") == "fusion_off") {
    print_section("Not fused", "~",
                  {{fmt::format("{}: {}", counted(entries.size(), "elementwise node"),
                                text_of(entries[0].at("reason")))}});
    return;
  }
  Table table;
  for (auto first = entries.begin(); first != entries.end();) {
    const auto end = std::find_if(first, entries.end(), [&](const Json& entry) {
      return entry.at("step") != first->at("step");
    });
    const std::string more = end - first > 1 ? fmt::format(" and {} more", end - first - 1) : "";
    table.push_back({text_of(first->at("step")),
                     fmt::format("{} \"{}\"{}: {}", text_of(first->at("op")),
                                 text_of(first->at("node")), more, text_of(first->at("reason")))});
    first = end;
  }
  print_section("Not fused", ">~", table);
}

/// Such as "9 in steps, 2 folded to constants, 1 unused".
std::string count_nodes(const Json& report) {
  static const std::map<std::string, std::string> phrases{
      {"constant", "folded to constants"},
      {"shapes", "evaluated from shapes"},
      {"branch_not_taken", "in branches not taken"},
      {"handed_on", "only handing values on"}};
  std::set<std::string> in_steps;
  for (const Json& step : report.at("steps")) {
    in_steps.insert(step.at("nodes").begin(), step.at("nodes").end());
  }
  std::map<std::string, int> counts;
  for (const Json& entry : report.at("not_run")) {
    ++counts[entry.at("code")];
  }
  std::vector<std::string> parts{fmt::format("{} in steps", in_steps.size())};
  for (const auto& [code, count] : counts) {
    parts.push_back(fmt::format("{} {}", count, phrases.contains(code) ? phrases.at(code) : code));
  }
  return join(parts, ", ");
}

/// Such as "24 in 2 plans, 1 added by the engine, 3 on the reference".
std::string count_steps(const Json& report) {
  const Json& steps = report.at("steps");
  std::vector<std::string> parts{std::to_string(steps.size())};
  if (!steps.empty() && steps.back().at("plan") > 0) {
    parts[0] += fmt::format(" in {} plans", steps.back().at("plan").get<int>() + 1);
  }
  const auto mention = [&](std::string_view words, const auto& holds) {
    if (const auto count = std::count_if(steps.begin(), steps.end(), holds); count > 0) {
      parts.push_back(fmt::format("{} {}", count, words));
    }
  };
  mention("added by the engine", [](const Json& step) { return step.at("nodes").empty(); });
  for (const std::string backend : {"cpu", "reference"}) {
    mention("on the " + backend, [&](const Json& step) {
      return step.at("backend") == backend && report.at("backend") != backend;
    });
  }
  return join(parts, ", ");
}

std::string rate_cell(double rate) {
  return rate >= 0.05 ? fmt::format("{:.1f}", rate) : "";
}

bool does_nothing(const Json& step) {
  return step.at("flops") == 0 && step.at("bytes") == 0;
}

void print_timed_steps(const Json& report) {
  const Json& steps = report.at("steps");
  Table table{{"#", "kernel", "output", "ms", "GFLOP/s", "GB/s", "of ceiling", "node"}};
  for (std::size_t number = 0; number < steps.size(); ++number) {
    const Json& step = steps[number];
    if (!does_nothing(step)) {
      table.push_back({std::to_string(number), kernel_cell(step, report), output_cell(step),
                       fmt::format("{:.3f}", step.at("ms").get<double>()),
                       rate_cell(step.at("gflops")), rate_cell(step.at("gbps")),
                       fmt::format("{:3.0f}% {}", 100 * step.at("ceiling_share").get<double>(),
                                   text_of(step.at("bound"))),
                       node_cell(step)});
    }
  }
  print_table("><<>>><]", table);
}

void print_kernel_totals(const Json& report) {
  struct Total {
    int steps = 0;
    double ms = 0;
    /// The time that the ceilings allow.
    double least_ms = 0;
  };
  std::map<std::string, Total> by_kernel;
  Total all;
  for (const Json& step : report.at("steps")) {
    for (Total* total : {&by_kernel[kernel_cell(step, report)], &all}) {
      ++total->steps;
      total->ms += step.at("ms").get<double>();
      total->least_ms += step.at("ms").get<double>() * step.at("ceiling_share").get<double>();
    }
  }
  std::vector<std::pair<std::string, Total>> totals(by_kernel.begin(), by_kernel.end());
  std::ranges::sort(totals, std::greater(), [](const auto& entry) { return entry.second.ms; });
  totals.emplace_back("all", all);
  const auto percent = [](double part, double whole) {
    return part > 0 ? fmt::format("{:.0f}%", 100 * part / whole) : "";
  };
  Table table{{"kernel", "steps", "ms", "of the time", "of ceiling"}};
  for (const auto& [kernel, total] : totals) {
    table.push_back({kernel, std::to_string(total.steps), fmt::format("{:.3f}", total.ms),
                     percent(total.ms, all.ms), percent(total.least_ms, total.ms)});
  }
  print_table("<>>>>", table);
}

std::string ceilings_in_words(const Json& machine) {
  const auto figure = [](const Json& rate) { return fmt::format("{:.0f}", rate.get<double>()); };
  const std::string in_bf16 =
      machine.contains("peak_bf16_gflops")
          ? fmt::format(" {} in bf16,", figure(machine.at("peak_bf16_gflops")))
          : "";
  return fmt::format("{} GFLOP/s,{} {} GOP/s in int8, {} GB/s from memory, up to {} from cache",
                     figure(machine.at("peak_gflops")), in_bf16,
                     figure(machine.at("peak_int8_gops")), figure(machine.at("peak_gbps")),
                     figure(machine.at("bandwidths").at(0).at("gbps")));
}

}  // namespace

void print_section(std::string_view heading, std::string_view alignments, const Table& rows) {
  if (!rows.empty()) {
    fmt::print("\n{}\n", heading);
    print_table(alignments, rows);
  }
}

std::string kernel_cell(const Json& step, const Json& report) {
  const std::string kernel = text_of(step.at("kernel"));
  return step.at("backend") == report.at("backend")
             ? kernel
             : fmt::format("{} ({})", kernel, text_of(step.at("backend")));
}

std::string node_cell(const Json& step) {
  const Json& ops = step.at("ops");
  const auto product = std::find_if(ops.begin(), ops.end(), [](const std::string& op) {
    return op == "Gemm" || op.find("Conv") != std::string::npos ||
           op.find("MatMul") != std::string::npos;
  });
  return ops.empty() ? "(added)"
                     : text_of(step.at("nodes")[product != ops.end() ? product - ops.begin() : 0]);
}

void print_explanation(const Json& report) {
  if (report.contains("scales")) {
    print_integer_steps(report);
  } else {
    print_plan_steps(report);
  }
  print_added_steps(report.at("steps"));
  print_not_fused(report.at("not_fused"));
  double flops = 0;
  for (const Json& step : report.at("steps")) {
    flops += step.at("flops").get<double>();
  }
  fmt::print("\n");
  print_table("<~", {{"backend", text_of(report.at("backend"))},
                     {"nodes", count_nodes(report)},
                     {"steps", count_steps(report)},
                     {"work", with_prefix(flops, "FLOP")},
                     {"arena", with_prefix(report.at("arena_bytes"), "B")}});
}

void print_bench(const Json& report, bool with_steps) {
  if (with_steps) {
    print_timed_steps(report);
    fmt::print("\n");
    print_kernel_totals(report);
    fmt::print("\n");
  }
  const Json& machine = report.at("machine");
  Table table{{"processor", text_of(machine.at("processor"))},
              {"instructions", text_of(machine.at("isa"))},
              {"threads", text_of(machine.at("threads"))},
              {"ceilings", ceilings_in_words(machine)},
              {"load", milliseconds(report.at("load_ms"))},
              {"first run", milliseconds(report.at("first_run_ms"))},
              {"runs", text_of(report.at("runs"))}};
  if (report.contains("timer")) {
    table[0][0] = "device";
    table[1] = {"precision", text_of(report.at("precision"))};
    table[2] = {"steps timed by", "the " + text_of(report.at("timer"))};
  }
  for (const std::string figure : {"min", "p50", "p90", "p99", "max"}) {
    table.push_back({figure, milliseconds(report.at(figure + "_ms"))});
  }
  table.push_back({"peak memory", with_prefix(report.at("peak_bytes"), "B")});
  print_table("<~", table);
  print_saturations(report);
}

}  // namespace lamina::cli
