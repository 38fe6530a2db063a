#include "snapshot.h"

#include <algorithm>
#include <nlohmann/json.hpp>

#include "figures.h"
#include "messages.h"
#include "text.h"

namespace lamina::cli {
namespace {

/// The ordered kind copies its members as it grows, which recurses as deep as a file nests.
using FileJson = nlohmann::json;

/// JSON can spell any UTF-16 unit as an escape, and its parser joins surrogates. So this needs no
/// decoder.
std::string from_utf16(std::string_view bytes, bool is_big_endian) {
  std::string text;
  for (std::size_t at = 0; at + 1 < bytes.size(); at += 2) {
    const auto high = static_cast<unsigned char>(bytes[is_big_endian ? at : at + 1]);
    const auto low = static_cast<unsigned char>(bytes[is_big_endian ? at + 1 : at]);
    const int unit = high << 8 | low;
    text += unit < 0x80 ? std::string(1, static_cast<char>(unit)) : fmt::format("\\u{:04x}", unit);
  }
  return text;
}

/// PowerShell's `>` writes UTF-16. The parser itself skips UTF-8's byte order mark.
std::string as_utf8(std::string_view file) {
  if (file.starts_with("\xFF\xFE") || file.starts_with("\xFE\xFF")) {
    return from_utf16(file.substr(2), file[0] == '\xFE');
  }
  // Without a mark, the first character tells, since it is ASCII.
  if (file.size() >= 2 && (file[0] == 0) != (file[1] == 0)) {
    return from_utf16(file, file[0] == 0);
  }
  return std::string(file);
}

constexpr std::string_view kHowToRecord =
    "make one with lamina explain --json or lamina bench --json";

FileJson parse_report(std::string_view file) {
  const std::string text = as_utf8(file);
  if (trim(text).empty()) {
    refuse("it is empty; {}, into another file than --baseline names", kHowToRecord);
  }
  FileJson report;
  try {
    report = FileJson::parse(text);
  } catch (const FileJson::parse_error& error) {
    const bool is_cut_off = error.byte > text.size();
    refuse("it is {}; {}",
           is_cut_off ? "cut off" : fmt::format("not JSON, from byte {} on", error.byte),
           kHowToRecord);
  } catch (const FileJson::exception&) {
    refuse("it has a number that is out of range; {}", kHowToRecord);
  }
  if (!report.contains("steps") || !report.contains("schema") || report.contains("first_failure")) {
    refuse("it is not a report of explain or bench; {}", kHowToRecord);
  }
  if (report["schema"] != kSchema) {
    refuse("its schema is not {}, which this version of Lamina reads; {}", kSchema, kHowToRecord);
  }
  return report;
}

/// Where a list is asked for, the library would take any other value as a list of one.
const FileJson::array_t& list_at(const FileJson& object, const char* key) {
  static const FileJson::array_t none;
  return object.contains(key) ? object[key].get_ref<const FileJson::array_t&>() : none;
}

std::string label_of(const std::string& op, const std::string& name) {
  return fmt::format("{} \"{}\"", op, name);
}

Snapshot::Step read_step(const FileJson& json) {
  Snapshot::Step step{.kernel = json.at("kernel"),
                      .backend = json.at("backend"),
                      .reason = json.value("reason", ""),
                      .ms = json.value("ms", 0.0)};
  const std::vector<std::string> names = json.at("nodes");
  const std::vector<std::string> ops = json.at("ops");
  if (names.size() != ops.size()) {
    refuse("it is damaged: a step has {} but {}", counted(names.size(), "node"),
           counted(ops.size(), "op"));
  }
  std::ranges::transform(ops, names, std::back_inserter(step.nodes), label_of);
  if (const auto& inputs = list_at(json, "inputs"); !inputs.empty()) {
    step.input = inputs[0].at("name");
  }
  return step;
}

}  // namespace

Snapshot::Snapshot(std::string_view file) try {
  const FileJson report = parse_report(file);
  for (const FileJson& step : list_at(report, "steps")) {
    steps.push_back(read_step(step));
    nodes.insert(steps.back().nodes.begin(), steps.back().nodes.end());
  }
  for (const FileJson& entry : list_at(report, "not_run")) {
    nodes.insert(label_of(entry.at("op"), entry.at("node")));
  }
  for (const FileJson& entry : list_at(report, "not_fused")) {
    if (const auto number = entry.value("step", steps.size()); number < steps.size()) {
      steps[number].reason = entry.at("reason");
    }
  }
  if (report.contains("p50_ms")) {
    p50_ms = report["p50_ms"].get<double>();
    if (*p50_ms <= 0) {
      refuse("it is damaged: p50_ms is {}", *p50_ms);
    }
  }
  std::vector<std::string> given;
  for (const FileJson& input : list_at(report, "inputs")) {
    given.push_back(fmt::format("\"{}\" {} {}", input.at("name").get<std::string>(),
                                input.at("dtype").get<std::string>(),
                                describe(input.at("shape").get<Shape>())));
  }
  inputs = join(given, ", ");
  backend = report.value("backend", "");
  precision = report.value("precision", "");
  const FileJson& machine = report.contains("machine") ? report["machine"] : report;
  processor = machine.value("processor", "");
  isa = machine.value("isa", "");
  threads = machine.contains("threads") ? std::to_string(machine["threads"].get<int>()) : "";
} catch (const FileJson::exception& error) {
  // The message starts with the exception's name in brackets.
  const std::string_view message = error.what();
  refuse("it is damaged: {}", message.substr(message.find(' ') + 1));
}

}  // namespace lamina::cli
