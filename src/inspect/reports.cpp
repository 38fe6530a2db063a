#include "inspect/reports.h"

#include <algorithm>
#include <cmath>

#include "backends/cpu/ceilings.h"
#include "inspect/integer_steps.h"
#include "inspect/not_fused.h"
#include "inspect/not_run.h"
#include "inspect/roofline.h"
#include "inspect/steps.h"
#include "inspect/timing.h"
#include "inspect/trace.h"
#include "ops/quantized_product.h"
#include "ops/registry.h"

namespace lamina {
namespace {

Json explanation(const Model& model, const Target& target, const Plans& plans,
                 std::span<const Tensor> inputs, const Machine& machine,
                 bool with_weights = false) {
  Json given = Json::array();
  for (size_t index = 0; index < inputs.size(); ++index) {
    given.push_back({{"name", model.graph.name(model.graph.inputs[index])},
                     {"dtype", name_of(inputs[index].dtype())},
                     {"shape", inputs[index].shape()}});
  }
  Json report{{"schema", kReportSchema},
              {"backend", target.backends[0]->name()},
              {"device", machine.processor},
              {"precision", target.precision},
              {"isa", machine.isa},
              {"threads", target.threads},
              {"inputs", given},
              {"arena_bytes", working_bytes(plans)},
              {"steps", describe_steps(model, plans, with_weights)},
              {"not_fused", describe_not_fused(model, target, plans)},
              {"not_run", describe_not_run(model, plans)}};
  if (target.backends[0]->is_in_integers()) {
    report["scales"] = describe_scales(model, plans);
  }
  return report;
}

Ceilings ceilings_for(const Target& target) {
  const std::optional<Ceilings> own = target.backends[0]->ceilings(target.threads);
  return own ? *own : cpu::measured_ceilings(cpu::choose_isa(), target.threads);
}

Json describe_ceilings(const Machine& machine, int threads, const Ceilings& ceilings) {
  Json bandwidths = Json::array();
  for (const auto& [bytes, gbps] : ceilings.bandwidths) {
    bandwidths.push_back({{"bytes", bytes}, {"gbps", gbps}});
  }
  Json json{{"processor", machine.processor},
            {"isa", machine.isa},
            {"threads", threads},
            {"peak_gflops", ceilings.gflops},
            {"peak_int8_gops", ceilings.int8_gops},
            {"peak_gbps", ceilings.bandwidths.back().gbps},
            {"bandwidths", bandwidths}};
  if (ceilings.bfloat16_gflops > 0) {
    json["peak_bf16_gflops"] = ceilings.bfloat16_gflops;
  }
  return json;
}

double Ceilings::* rate_for(const Plan& plan, const Uses& uses, const Step& step) {
  const int writer = step.outputs.empty() ? Uses::kNone : uses.writer(step.outputs[0].value);
  if (writer != Uses::kNone &&
      operator_as<QuantizedProduct>(plan.graph->nodes[writer]) != nullptr) {
    return &Ceilings::int8_gops;
  }
  return step.kernel.ends_with("_bf16") || step.kernel.ends_with("_split")
             ? &Ceilings::bfloat16_gflops
             : &Ceilings::gflops;
}

/// The keys that a profile adds to a step. `demand` says what is the same in all its calls.
Json describe_timing(const StepTiming& timing, Demand demand, const Ceilings& ceilings) {
  const auto calls = static_cast<double>(timing.calls);
  const double calls_a_run = calls / static_cast<double>(timing.samples.size());
  const double ms = percentile(timing.samples, 50);
  // A step may be quicker than the clock's tick.
  const double calls_a_ms = ms > 0 ? calls_a_run / ms : 0;
  demand.operations = timing.operations / calls;
  demand.tensor_bytes = static_cast<double>(timing.traffic.tensors) / calls;
  demand.weight_bytes = static_cast<double>(timing.traffic.weights) / calls;
  const Floor floor = floor_of(demand, ceilings);
  return {{"ms", ms},
          {"calls", std::llround(calls_a_run)},
          {"gflops", timing.flops / calls * calls_a_ms / 1e6},
          {"executed_gflops", demand.operations * calls_a_ms / 1e6},
          {"gbps", (demand.tensor_bytes + demand.weight_bytes) * calls_a_ms / 1e6},
          {"bound", floor.compute_ms > floor.memory_ms ? "compute" : "memory"},
          {"ceiling_share", std::max(floor.compute_ms, floor.memory_ms) * calls_a_ms}};
}

}  // namespace

std::string explain(const Model& model, const Executable& executable,
                    std::span<const Tensor> inputs, const Machine& machine,
                    const ExplainOptions& options) {
  return dump(explanation(model, executable.target(), executable.plans(inputs), inputs, machine,
                          options.weights));
}

std::string profile(const Model& model, const Workload& workload, const ProfileOptions& options,
                    const Machine& machine) {
  const Target& target = workload.executable().target();
  const Timings timings = time_runs(model, workload, options);
  // Afterwards, since it empties the caches.
  const Ceilings ceilings = ceilings_for(target);

  Json report = explanation(model, target, timings.plans, workload.inputs(), machine);
  size_t number = 0;
  for (const auto& plan : timings.plans) {
    const Uses uses(*plan->graph);
    const auto plan_bytes = static_cast<double>(peak_bytes({plan}));
    for (const auto& step : plan->steps) {
      const Demand demand{.rate = rate_for(*plan, uses, *step), .plan_bytes = plan_bytes};
      report["steps"][number].update(describe_timing(timings.steps[number], demand, ceilings));
      if (target.backends[0]->is_in_integers()) {
        const StepTiming& timing = timings.steps[number];
        report["steps"][number]["saturations"] =
            divide_up(timing.saturations, std::ssize(timing.samples));
      }
      ++number;
    }
  }
  report.update({{"runs", options.runs},
                 {"min_ms", percentile(timings.runs, 0)},
                 {"p50_ms", percentile(timings.runs, 50)},
                 {"p90_ms", percentile(timings.runs, 90)},
                 {"p99_ms", percentile(timings.runs, 99)},
                 {"max_ms", percentile(timings.runs, 100)},
                 {"peak_bytes", peak_bytes(timings.plans)},
                 {"machine", describe_ceilings(machine, target.threads, ceilings)}});
  if (target.accelerator() != nullptr) {
    report.update(
        {{"timer", timings.has_device_timer ? "device" : "host"}, {"texture", options.texture}});
  }
  if (options.trace) {
    Json trace = describe_trace(timings, report["steps"]);
    report["trace"] = std::move(trace);
  }
  return dump(report);
}

}  // namespace lamina
