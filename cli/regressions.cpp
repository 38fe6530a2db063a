#include "regressions.h"

#include <algorithm>
#include <map>

#include "figures.h"
#include "messages.h"

namespace lamina::cli {
namespace {

/// A node of the file may have become several steps.
std::map<std::string, std::set<std::size_t>> steps_by_node(const Snapshot& snapshot) {
  std::map<std::string, std::set<std::size_t>> found;
  for (std::size_t number = 0; number < snapshot.steps.size(); ++number) {
    for (const std::string& node : snapshot.steps[number].nodes) {
      found[node].insert(number);
    }
  }
  return found;
}

/// Nodes that shared a step, and of which those that still run no longer do.
void find_lost_fusions(const Snapshot& before, const Snapshot& now,
                       std::vector<Regression>& found) {
  const auto places = steps_by_node(now);
  for (const Snapshot::Step& step : before.steps) {
    std::map<std::size_t, std::vector<std::string>> parts;
    std::vector<std::string> nodes;
    for (const std::string& node : step.nodes) {
      if (const auto place = places.find(node); place != places.end()) {
        nodes.push_back(node);
        for (const std::size_t number : place->second) {
          parts[number].push_back(node);
        }
      }
    }
    const auto is_whole = [&](const auto& part) { return part.second.size() == nodes.size(); };
    if (nodes.empty() || std::ranges::any_of(parts, is_whole)) {
      continue;
    }
    Regression& lost = found.emplace_back(
        Regression{"lost_fusion", fmt::format("{} were one step", join(nodes, ", "))});
    for (const auto& [number, part] : parts) {
      const std::string& reason = now.steps[number].reason;
      lost.details.push_back(fmt::format("step {} has {}{}{}", number, join(part, ", "),
                                         reason.empty() ? "" : ": ", reason));
    }
  }
}

void find_fallbacks(const Snapshot& before, const Snapshot& now, std::vector<Regression>& found) {
  const auto places = steps_by_node(before);
  // How far a backend is down the way from a device to the reference.
  const auto depth = [](const std::string& backend) {
    return backend == "reference" ? 2 : backend == "cpu" ? 1 : 0;
  };
  std::set<std::string> told;
  for (const Snapshot::Step& step : now.steps) {
    const auto was_as_low = [&](std::size_t number) {
      return depth(before.steps[number].backend) >= depth(step.backend);
    };
    const bool fell = step.backend == "reference" || step.backend != now.backend;
    for (const std::string& node : step.nodes) {
      const auto place = places.find(node);
      // A node that is new counts too, unless the baseline had no better backend.
      const bool is_known = place != places.end() ? std::ranges::any_of(place->second, was_as_low)
                                                  : before.backend == step.backend;
      if (fell && !is_known && told.insert(node).second) {
        found.push_back({"fallback", fmt::format("{} now runs on the {}", node, step.backend)});
      }
    }
  }
}

/// A copy that only moved, or whose tensor has a new name, is no regression: there must be more.
void find_added_copies(const Snapshot& before, const Snapshot& now,
                       std::vector<Regression>& found) {
  const auto is_added = [](const Snapshot::Step& step) { return step.nodes.empty(); };
  if (std::ranges::count_if(now.steps, is_added) <= std::ranges::count_if(before.steps, is_added)) {
    return;
  }
  std::map<std::pair<std::string, std::string>, int> known;
  for (const Snapshot::Step& step : before.steps) {
    known[{step.kernel, step.input}] += is_added(step) ? 1 : 0;
  }
  for (auto step = now.steps.begin(); step != now.steps.end(); ++step) {
    if (is_added(*step) && known[{step->kernel, step->input}]-- <= 0) {
      const auto next = std::find_if_not(step, now.steps.end(), is_added);
      const std::string place = next != now.steps.end() ? "before " + next->nodes[0] : "at the end";
      found.push_back(
          {"added_copy", fmt::format("step {} ({}) is new, {}: {}", step - now.steps.begin(),
                                     step->kernel, place, step->reason)});
    }
  }
}

/// The steps that lost the most time. Where nodes are grouped otherwise than before, each is taken
/// to have had an equal part of its step's.
std::vector<std::string> slowest_steps(const Snapshot& before, const Snapshot& now) {
  constexpr std::size_t kMostNamed = 5;
  const auto parts_of = [](const Snapshot::Step& step) {
    return step.nodes.empty()
               ? std::vector{fmt::format("the added {} of \"{}\"", step.kernel, step.input)}
               : step.nodes;
  };
  struct Times {
    double before = 0;
    int steps_now = 0;
  };
  std::map<std::string, Times> parts;
  for (const Snapshot::Step& step : before.steps) {
    const std::vector<std::string> own = parts_of(step);
    for (const std::string& part : own) {
      parts[part].before += step.ms / static_cast<double>(own.size());
    }
  }
  for (const Snapshot::Step& step : now.steps) {
    for (const std::string& part : parts_of(step)) {
      ++parts[part].steps_now;
    }
  }
  std::multimap<double, std::string, std::greater<>> by_loss;
  for (std::size_t number = 0; number < now.steps.size(); ++number) {
    const Snapshot::Step& step = now.steps[number];
    double earlier = 0;
    for (const std::string& part : parts_of(step)) {
      earlier += parts[part].before / parts[part].steps_now;
    }
    if (step.ms > earlier) {
      by_loss.emplace(step.ms - earlier, fmt::format("+{}: step {}, {}, from {:.3f} to {:.3f}",
                                                     milliseconds(step.ms - earlier), number,
                                                     parts_of(step)[0], earlier, step.ms));
    }
  }
  std::vector<std::string> lines;
  for (auto next = by_loss.begin(); next != by_loss.end() && lines.size() < kMostNamed; ++next) {
    lines.push_back(next->second);
  }
  return lines;
}

}  // namespace

std::vector<Regression> compare_steps(const Snapshot& before, const Snapshot& now) {
  std::vector<Regression> found;
  find_lost_fusions(before, now, found);
  find_fallbacks(before, now, found);
  find_added_copies(before, now, found);
  return found;
}

std::optional<Regression> compare_times(const Snapshot& before, const Snapshot& now, double most) {
  const double slowdown = *now.p50_ms / *before.p50_ms - 1;
  if (slowdown <= most) {
    return std::nullopt;
  }
  return Regression{"slowdown",
                    fmt::format("p50 went from {} to {}: {:.1f}% slower, where {:g}% is allowed",
                                milliseconds(*before.p50_ms), milliseconds(*now.p50_ms),
                                100 * slowdown, 100 * most),
                    slowest_steps(before, now)};
}

}  // namespace lamina::cli
