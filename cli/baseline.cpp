#include "baseline.h"

#include <algorithm>

#include "files.h"
#include "messages.h"
#include "table.h"

namespace lamina::cli {
namespace {

Snapshot read_snapshot(const std::string& path) {
  const std::string file = read_file(path);
  return about_file(path, [&] { return Snapshot(file); });
}

bool differ(const std::string& before, const std::string& now) {
  return !before.empty() && !now.empty() && before != now;
}

}  // namespace

Baseline::Baseline(std::string path, std::optional<double> max_slowdown)
    : path_(std::move(path)), max_slowdown_(max_slowdown), before_(read_snapshot(path_)) {
  if (max_slowdown_ && !before_.p50_ms) {
    refuse("\"{}\" has no times; make one with lamina bench --json", path_);
  }
}

void Baseline::check_fit(const Snapshot& now) const {
  const std::size_t shared = std::ranges::count_if(
      now.nodes, [&](const std::string& node) { return before_.nodes.contains(node); });
  if (2 * shared < std::min(now.nodes.size(), std::max<std::size_t>(before_.nodes.size(), 1))) {
    refuse("\"{}\" is of another model: it has {} of this one's {}, by name and operator", path_,
           shared, counted(now.nodes.size(), "node"));
  }
  if (max_slowdown_ && differ(before_.inputs, now.inputs)) {
    refuse("\"{}\" was timed on {}, not on {}; give the same --shape, or make a new baseline",
           path_, before_.inputs, now.inputs);
  }
  if (max_slowdown_ && differ(before_.threads, now.threads)) {
    refuse(
        "\"{0}\" was timed with --threads {1}, not {2}; add --threads {1}, or make a new baseline",
        path_, before_.threads, now.threads);
  }
  if (now.nodes != before_.nodes) {
    remark("warning: the model has changed since \"{}\": {} new, and {} gone", path_,
           counted(now.nodes.size() - shared, "node"), before_.nodes.size() - shared);
  }
  for (const auto& [what, member] : {std::pair("the inputs", &Snapshot::inputs),
                                     {"the backend", &Snapshot::backend},
                                     {"the precision", &Snapshot::precision},
                                     {"the processor", &Snapshot::processor},
                                     {"the instruction set", &Snapshot::isa},
                                     {"--threads", &Snapshot::threads}}) {
    if (differ(before_.*member, now.*member)) {
      remark("warning: \"{}\" was made with {} {}, not {}, which alone may change the result",
             path_, what, before_.*member, now.*member);
    }
  }
}

void Baseline::compare(Json& report) {
  const Snapshot now(dump(report));
  check_fit(now);
  regressions_ = compare_steps(before_, now);
  if (max_slowdown_) {
    change_ = fmt::format("; p50 was {} and is {} ({:+.1f}%)", milliseconds(*before_.p50_ms),
                          milliseconds(*now.p50_ms), 100 * (*now.p50_ms / *before_.p50_ms - 1));
    if (std::optional<Regression> slowdown = compare_times(before_, now, *max_slowdown_)) {
      regressions_.push_back(std::move(*slowdown));
    }
  }
  Json& list = report["regressions"] = Json::array();
  for (const auto& [kind, message, details] : regressions_) {
    list.push_back({{"kind", kind}, {"message", message}, {"details", details}});
  }
}

void Baseline::print() const {
  if (regressions_.empty()) {
    fmt::print("\nNo regression since \"{}\"{}\n", printable(path_), change_);
    return;
  }
  Table table;
  for (auto [kind, message, details] : regressions_) {
    std::ranges::replace(kind, '_', ' ');
    table.push_back({kind, message});
    for (const std::string& detail : details) {
      table.push_back({"", "- " + detail});
    }
  }
  fmt::print("\nRegressions since \"{}\"\n", printable(path_));
  print_table("<~", table);
}

void Baseline::conclude() const {
  if (!regressions_.empty()) {
    throw Difference(fmt::format("{} since \"{}\"{}{}", counted(regressions_.size(), "regression"),
                                 path_, regressions_.size() > 1 ? "; the first: " : ": ",
                                 regressions_[0].message));
  }
}

}  // namespace lamina::cli
