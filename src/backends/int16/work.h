// Running an action.
#pragma once

#include "backends/int16/kernels/kernels.h"
#include "backends/int16/settings.h"
#include "backends/int16/stage.h"

namespace lamina::int16 {

struct Work {
  /// Gives how many values it clamped.
  std::function<int64_t(const Frame&)> run;
  int64_t scratch_bytes = 0;
};

Work work_for(const Move& move);
Work work_for(const Evaluation& evaluation, const Kernels& kernels);

/// Sets the kernel and scratch of a step that has its `Stage`. It counts saturation, and warns of
/// it.
void give_kernel(Step& step, const Graph& graph, const Kernels& kernels, const Settings& settings);

}  // namespace lamina::int16
