#include "backends/int16/work.h"

#include <fmt/format.h>

#include <atomic>

namespace lamina::int16 {
namespace {

/// Warns of the first run in which a step saturates, the tenth, the hundredth and so on.
class SaturationAlarm {
 public:
  SaturationAlarm(std::string subject, const Settings& settings)
      : subject_(std::move(subject)), settings_(settings) {}

  void ring(int64_t clamps) {
    const int64_t runs = ++runs_;
    int64_t leading = runs;
    while (leading % 10 == 0) {
      leading /= 10;
    }
    if (leading == 1) {
      settings_.warn(fmt::format(
          "{} saturated {} {}{}; lower the input's scale, or calibrate on data like this", subject_,
          clamps, clamps == 1 ? "value" : "values",
          runs > 1 ? fmt::format(", and has now saturated in {} runs", runs) : ""));
    }
  }

 private:
  std::string subject_;
  const Settings& settings_;
  std::atomic<int64_t> runs_ = 0;
};

}  // namespace

void give_kernel(Step& step, const Graph& graph, const Kernels& kernels, const Settings& settings) {
  std::vector<std::pair<Work, std::shared_ptr<SaturationAlarm>>> works;
  for (const Action& action : stage_of(step)->actions) {
    const auto* move = std::get_if<Move>(&action);
    const Work work =
        move != nullptr ? work_for(*move) : work_for(std::get<Evaluation>(action), kernels);
    const std::string& name =
        graph.name(move != nullptr ? move->from.value : step.outputs[0].value);
    const std::string subject =
        move != nullptr ? fmt::format("\"{}\", at the scale {},", name, move->scale)
                        : fmt::format("the {} step that gives \"{}\"", step.kernel, name);
    step.scratch_bytes = std::max(step.scratch_bytes, work.scratch_bytes);
    works.emplace_back(work, std::make_shared<SaturationAlarm>(subject, settings));
  }
  if (works.empty()) {
    return;
  }
  step.run = [works = std::move(works)](const Frame& frame) {
    for (const auto& [work, alarm] : works) {
      if (const int64_t clamps = work.run(frame); clamps > 0) {
        frame.saturations += clamps;
        alarm->ring(clamps);
      }
    }
  };
}

}  // namespace lamina::int16
