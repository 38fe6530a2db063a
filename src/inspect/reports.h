// What the inspecting commands report, as JSON.
#pragma once

#include <span>
#include <string>

#include "graph/graph.h"
#include "inspect/workload.h"
#include "lamina/session.h"
#include "runtime/executable.h"

namespace lamina {

struct Machine {
  /// That of the GPU, if the backend has one.
  std::string processor;
  /// The instruction set that the CPU kernels use.
  std::string isa;
};

/// Counts of a file's content, taken before any pass changes it.
struct WeightCount {
  explicit WeightCount(const Graph& graph);

  int64_t parameters = 0;
  int64_t bytes = 0;
};

std::string describe_model(const Model& model, const WeightCount& weights,
                           std::span<const ValueInfo> inputs, std::span<const ValueInfo> outputs);

std::string explain(const Model& model, const Executable& executable,
                    std::span<const Tensor> inputs, const Machine& machine,
                    const ExplainOptions& options = {});

std::string profile(const Model& model, const Workload& workload, const ProfileOptions& options,
                    const Machine& machine);

}  // namespace lamina
