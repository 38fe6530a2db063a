#include "report.h"

#include <nlohmann/json.hpp>

#include "elements.h"
#include "messages.h"
#include "table.h"

namespace lamina::cli {
namespace {

using Json = nlohmann::ordered_json;

/// Of the results that are put together here rather than in the library.
constexpr int kSchema = 1;

void print_json(const Json& json) {
  fmt::print("{}\n", json.dump(2, ' ', false, Json::error_handler_t::replace));
}

/// A string without its quotes, "?" for null, and anything else as JSON spells it.
std::string text_of(const Json& json) {
  return json.is_string() ? json.get<std::string>() : json.is_null() ? "?" : json.dump();
}

std::string join_texts(const Json& array, std::string_view separator) {
  std::vector<std::string> parts;
  for (const Json& part : array) {
    parts.push_back(text_of(part));
  }
  return join(parts, separator);
}

std::string shape_of(const Json& value) {
  const Json& shape = value.at("shape");
  return shape.is_null() ? "unknown shape" : fmt::format("[{}]", join_texts(shape, ","));
}

/// Such as "46.8 MB".
std::string with_prefix(double amount, std::string_view unit) {
  std::string_view prefixes = " kMGT";
  for (; amount >= 999.5 && prefixes.size() > 1; prefixes.remove_prefix(1)) {
    amount /= 1000;
  }
  return fmt::format("{:.3g} {}{}", amount, prefixes.substr(0, prefixes[0] == ' ' ? 0 : 1), unit);
}

std::string milliseconds(double time) {
  return fmt::format("{:.3f} ms", time);
}

/// With times if the steps have them.
void print_steps(const Json& steps) {
  const bool timed = !steps.empty() && steps[0].contains("ms");
  Table table{{"#", "backend", "kernel", "operators", "output", "work", "node"}};
  if (timed) {
    table[0].insert(table[0].end() - 1, {"time", "GFLOP/s"});
  }
  for (const Json& step : steps) {
    const Json& outputs = step.at("outputs");
    const Json& nodes = step.at("nodes");
    const double flops = step.at("flops");
    std::vector<std::string> row{std::to_string(table.size() - 1),
                                 text_of(step.at("backend")),
                                 text_of(step.at("kernel")),
                                 join_texts(step.at("ops"), "+"),
                                 outputs.empty() ? "" : shape_of(outputs[0]),
                                 flops > 0 ? with_prefix(flops, "FLOP") : ""};
    if (timed) {
      const double time = step.at("ms");
      row.push_back(milliseconds(time));
      row.push_back(flops > 0 && time > 0 ? fmt::format("{:.1f}", flops / time / 1e6) : "");
    }
    row.push_back(nodes.empty() ? "(added by the engine)" : text_of(nodes[0]));
    table.push_back(row);
  }
  print_table(timed ? "><<<<>>><" : "><<<<><", table);
}

/// All of a few values, else their range.
std::string summary_of(const Tensor& tensor) {
  constexpr std::int64_t kMostListed = 8;
  if (tensor.size() <= kMostListed) {
    std::vector<std::string> values;
    for (std::int64_t index = 0; index < tensor.size(); ++index) {
      const int digits = is_floating(tensor.dtype()) ? 6 : 20;
      values.push_back(fmt::format("{:.{}g}", element(tensor, index), digits));
    }
    return join(values, ", ");
  }
  const Statistics found = statistics_of(tensor);
  return fmt::format("min {:.6g}, max {:.6g}, mean {:.6g}{}", found.minimum, found.maximum,
                     found.mean,
                     found.not_finite > 0 ? fmt::format(", {} not finite", found.not_finite) : "");
}

void print_rankings(const Rankings& rankings) {
  for (std::size_t item = 0; item < rankings.size(); ++item) {
    if (rankings.size() > 1) {
      fmt::print("{}item {}\n", item == 0 ? "" : "\n", item);
    }
    Table table;
    for (const Class& one : rankings[item]) {
      table.push_back({fmt::format("{:.2f}%", 100 * one.probability), one.label});
    }
    print_table("><", table);
  }
}

Json to_json(const RunResult& result) {
  Json json{{"schema", kSchema}, {"outputs", Json::array()}};
  for (const auto& [name, tensor] : result.outputs) {
    const Statistics found = statistics_of(tensor);
    const std::string* file = result.files.find(name);
    json["outputs"].push_back({{"name", name},
                               {"dtype", name_of(tensor.dtype())},
                               {"shape", tensor.shape()},
                               {"min", found.minimum},
                               {"max", found.maximum},
                               {"mean", found.mean},
                               {"not_finite", found.not_finite},
                               {"file", file != nullptr ? Json(*file) : Json()}});
  }
  for (const std::vector<Class>& ranking : result.rankings) {
    Json& classes = json["classes"].emplace_back();
    for (const Class& one : ranking) {
      classes.push_back({{"index", one.index},
                         {"label", one.label},
                         {"score", one.score},
                         {"probability", one.probability}});
    }
  }
  return json;
}

/// Such as "Conv 20, Relu 17".
std::string join_counts(const Json& counts) {
  std::vector<std::string> parts;
  for (const auto& [key, count] : counts.items()) {
    parts.push_back(fmt::format("{} {}", key.empty() ? "ai.onnx" : key, text_of(count)));
  }
  return join(parts, ", ");
}

}  // namespace

void report_run(const RunResult& result, Style style) {
  if (style == Style::json) {
    print_json(to_json(result));
  } else if (!result.rankings.empty()) {
    print_rankings(result.rankings);
  } else if (result.files.empty()) {
    Table table;
    for (const auto& [name, tensor] : result.outputs) {
      table.push_back({name, std::string(name_of(tensor.dtype())), describe(tensor.shape()),
                       summary_of(tensor)});
    }
    print_table("<<<<", table);
  }
}

void report_info(const std::string& info, Style style) {
  const Json json = Json::parse(info);
  if (style == Style::json) {
    print_json(json);
    return;
  }
  Table table{{"producer", text_of(json.at("producer"))},
              {"IR version", text_of(json.at("ir_version"))},
              {"opsets", join_counts(json.at("opsets"))}};
  for (const std::string role : {"input", "output"}) {
    for (const Json& value : json.at(role + "s")) {
      table.push_back({role, fmt::format("{}  {} {}", text_of(value.at("name")),
                                         text_of(value.at("dtype")), shape_of(value))});
    }
  }
  table.push_back({"nodes", text_of(json.at("nodes"))});
  table.push_back({"operators", join_counts(json.at("operators"))});
  table.push_back({"parameters", fmt::format("{} in {}", text_of(json.at("parameters")),
                                             with_prefix(json.at("weight_bytes"), "B"))});
  for (const auto& [key, value] : json.at("metadata").items()) {
    table.push_back({"metadata", fmt::format("{}: {}", key, text_of(value))});
  }
  print_table("<<", table);
}

void report_explanation(const std::string& explanation, Style style) {
  const Json json = Json::parse(explanation);
  if (style == Style::json) {
    print_json(json);
    return;
  }
  print_steps(json.at("steps"));
  fmt::print("\n");
  print_table("<<", {{"backend", text_of(json.at("backend"))},
                     {"arena", with_prefix(json.at("arena_bytes"), "B")}});
}

void report_bench(const BenchResult& result, bool with_steps, Style style) {
  Json json = Json::parse(result.profile);
  if (style == Style::json) {
    json["load_ms"] = result.load_ms;
    json["first_run_ms"] = result.first_run_ms;
    print_json(json);
    return;
  }
  if (with_steps) {
    print_steps(json.at("steps"));
    fmt::print("\n");
  }
  const Json& machine = json.at("machine");
  print_table("<<", {{"processor", text_of(machine.at("processor"))},
                     {"instructions", text_of(machine.at("isa"))},
                     {"threads", text_of(machine.at("threads"))},
                     {"load", milliseconds(result.load_ms)},
                     {"first run", milliseconds(result.first_run_ms)},
                     {"runs", text_of(json.at("runs"))},
                     {"min", milliseconds(json.at("min_ms"))},
                     {"p50", milliseconds(json.at("p50_ms"))},
                     {"p99", milliseconds(json.at("p99_ms"))},
                     {"peak memory", with_prefix(json.at("peak_bytes"), "B")}});
}

void report_devices(const std::vector<Device>& devices, Style style) {
  Json json{{"schema", kSchema}, {"devices", Json::array()}};
  Table table;
  for (const Device& device : devices) {
    json["devices"].push_back({{"backend", device.backend},
                               {"name", device.name},
                               {"available", device.available},
                               {"reason", device.reason}});
    table.push_back({device.backend, device.name,
                     device.available ? "available" : "not available: " + device.reason});
  }
  if (style == Style::json) {
    print_json(json);
  } else {
    print_table("<<<", table);
  }
}

}  // namespace lamina::cli
