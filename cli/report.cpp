#include "report.h"

#include "elements.h"
#include "figures.h"
#include "messages.h"
#include "table.h"

namespace lamina::cli {
namespace {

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

void ManyRunsReport::add(const std::string& path, const RunResult& result) {
  if (style_ == Style::json) {
    results_.push_back({{"input", path}, {"error", nullptr}});
    results_.back().update(to_json(result));
    results_.back().erase("schema");
  } else if (!result.rankings.empty() || result.files.empty()) {
    fmt::print("{}\n", printable(path));
    report_run(result, style_);
  }
}

void ManyRunsReport::add_failure(const std::string& path, const std::string& error) {
  results_.push_back({{"input", path}, {"error", error}, {"outputs", Json::array()}});
}

void ManyRunsReport::finish() const {
  if (style_ == Style::json) {
    print_json({{"schema", kSchema}, {"results", results_}});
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
  print_table("<~", table);
}

void report_devices(const std::vector<Device>& devices, Style style) {
  Json json{{"schema", kSchema}, {"devices", Json::array()}};
  Table table;
  for (const Device& device : devices) {
    json["devices"].push_back({{"backend", device.backend},
                               {"name", device.name},
                               {"available", device.available},
                               {"reason", device.reason},
                               {"index", device.index},
                               {"software", device.software}});
    table.push_back({device.backend, std::to_string(device.index),
                     device.name + (device.software ? " (software renderer)" : ""),
                     device.available ? "available" : "not available: " + device.reason});
  }
  if (style == Style::json) {
    print_json(json);
  } else {
    print_table("<><<", table);
  }
}

}  // namespace lamina::cli
