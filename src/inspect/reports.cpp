#include "inspect/reports.h"

#include <nlohmann/json.hpp>
#include <set>

#include "inspect/timing.h"

namespace lamina {
namespace {

using Json = nlohmann::ordered_json;
using Plans = std::vector<std::shared_ptr<const Plan>>;

constexpr int kSchema = 1;

std::string dump(const Json& json) {
  return json.dump(2, ' ', false, Json::error_handler_t::replace);
}

Json describe(std::span<const ValueInfo> values) {
  Json list = Json::array();
  for (const ValueInfo& value : values) {
    Json shape;
    if (value.shape) {
      shape = Json::array();
      for (const Dimension& axis : *value.shape) {
        shape.push_back(axis.size           ? Json(*axis.size)
                        : axis.name.empty() ? Json()
                                            : Json(axis.name));
      }
    }
    list.push_back({{"name", value.name}, {"dtype", name_of(value.dtype)}, {"shape", shape}});
    if (value.sequence || value.optional) {
      list.back().update({{"sequence", value.sequence}, {"optional", value.optional}});
    }
  }
  return list;
}

Json describe(const Graph& graph, std::span<const Binding> bindings) {
  Json list = Json::array();
  for (const Binding& binding : bindings) {
    list.push_back({{"name", graph.name(binding.value)},
                    {"dtype", name_of(binding.type.dtype)},
                    {"shape", binding.type.shape},
                    {"strides", binding.placement.strides}});
  }
  return list;
}

/// What the step reads and writes, counting each tensor and packed weight once.
int64_t bytes_moved(const Plan& plan, const Step& step) {
  int64_t bytes = 0;
  for (const auto* bindings : {&step.inputs, &step.outputs}) {
    for (const Binding& binding : *bindings) {
      bytes += element_count(binding.type.shape) * size_of(binding.type.dtype);
    }
  }
  for (const int buffer : step.workspaces) {
    bytes += plan.buffers[buffer].bytes;
  }
  return step.run ? bytes : 0;
}

Json describe_steps(const Model& model, const Plans& plans) {
  Json steps = Json::array();
  for (const auto& plan : plans) {
    for (const std::shared_ptr<const Step>& shared : plan->steps) {
      const Step& step = *shared;
      Json ops = Json::array();
      Json nodes = Json::array();
      for (const int origin : step.origins) {
        ops.push_back(model.file_nodes[origin].type);
        nodes.push_back(model.file_nodes[origin].name);
      }
      steps.push_back({{"kernel", step.kernel},
                       {"backend", step.backend},
                       {"ops", ops},
                       {"nodes", nodes},
                       {"inputs", describe(*plan->graph, step.inputs)},
                       {"outputs", describe(*plan->graph, step.outputs)},
                       {"flops", static_cast<int64_t>(std::min(step.flops, 0x1p62))},
                       {"bytes", bytes_moved(*plan, step)}});
    }
  }
  return steps;
}

int64_t working_bytes(const Plans& plans) {
  int64_t bytes = 0;
  for (const auto& plan : plans) {
    bytes = std::max(bytes, plan->working_bytes());
  }
  return bytes;
}

/// The memory that a run touches: the arena, inputs, outputs and weights as the kernels read them.
int64_t peak_bytes(const Plans& plans) {
  int64_t bytes = working_bytes(plans);
  std::set<const void*> counted;
  for (const auto& plan : plans) {
    for (const Buffer& buffer : plan->buffers) {
      const bool repeated = buffer.elements && !counted.insert(buffer.elements.get()).second;
      if (buffer.role != Buffer::Role::arena && !repeated) {
        bytes += buffer.bytes;
      }
    }
  }
  return bytes;
}

}  // namespace

WeightCount::WeightCount(const Graph& graph) {
  for (const Value& value : graph.values) {
    parameters += value.constant.size();
    bytes += value.constant.bytes();
  }
}

std::string describe_model(const Model& model, const WeightCount& weights,
                           std::span<const ValueInfo> inputs, std::span<const ValueInfo> outputs) {
  std::map<std::string, int64_t> operators;
  for (const FileNode& node : model.file_nodes) {
    ++operators[node.type];
  }
  return dump({{"schema", kSchema},
               {"producer", model.producer},
               {"ir_version", model.ir_version},
               {"opsets", model.opsets},
               {"inputs", describe(inputs)},
               {"outputs", describe(outputs)},
               {"metadata", model.metadata},
               {"nodes", model.file_nodes.size()},
               {"operators", operators},
               {"parameters", weights.parameters},
               {"weight_bytes", weights.bytes}});
}

std::string explain(const Model& model, const Executable& executable,
                    std::span<const Tensor> inputs) {
  const Plans plans = executable.plans(inputs);
  return dump({{"schema", kSchema},
               {"backend", executable.target().backends[0]->name()},
               {"arena_bytes", working_bytes(plans)},
               {"steps", describe_steps(model, plans)}});
}

std::string profile(const Model& model, const Executable& executable,
                    std::span<const Tensor> inputs, const ProfileOptions& options,
                    const Machine& machine) {
  const Timings timings = time_runs(executable, inputs, options.warmup, options.runs);
  const Plans& plans = timings.plans;
  Json steps = describe_steps(model, plans);
  for (size_t index = 0; index < steps.size(); ++index) {
    steps[index]["ms"] = percentile(timings.steps.at(index), 50);
  }
  return dump({{"schema", kSchema},
               {"backend", executable.target().backends[0]->name()},
               {"p50_ms", percentile(timings.runs, 50)},
               {"p99_ms", percentile(timings.runs, 99)},
               {"min_ms", percentile(timings.runs, 0)},
               {"runs", options.runs},
               {"peak_bytes", peak_bytes(plans)},
               {"machine",
                {{"processor", machine.processor},
                 {"isa", machine.isa},
                 {"threads", executable.target().threads}}},
               {"steps", steps}});
}

}  // namespace lamina
