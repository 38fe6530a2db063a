#include "inspect/integer_steps.h"

#include "backends/int16/stage.h"
#include "backends/int16/stages.h"
#include "base/elements.h"
#include "ops/movement.h"

namespace lamina {
namespace {

/// A row for each output; or for a diagonal, one weight for each element. Null unless constant.
Json integer_weights(const Graph& graph, const int16::Evaluation& job) {
  const int16::Layer& layer = *job.layer;
  if (layer.matrix == nullptr) {
    const Tensor weights = graph.constant(job.inputs[int16::Layer::kW].value);
    return weights ? Json(to_integers(stretched(weights, layer.shape))) : Json();
  }
  Json rows = Json::array();
  for (int64_t output = 0; output < layer.matrix->form().outputs; ++output) {
    Json& row = rows.emplace_back();
    for (int64_t term = 0; term < layer.matrix->form().terms; ++term) {
      row.push_back(layer.matrix->weight(output, term));
    }
  }
  return rows;
}

Json number_if_any(double scale) {
  return scale > 0 ? Json(scale) : Json();
}

}  // namespace

void describe_integer_step(const Plan& plan, const Step& step, bool with_weights, Json& json) {
  if (step.backend != int16::kName || step.outputs.empty()) {
    return;
  }
  const int16::Stage* stage = int16::stage_of(step);
  const int16::Evaluation* job = stage != nullptr ? stage->evaluation() : nullptr;
  const Binding& result = step.outputs[0];
  json.update({{"pwl", nullptr},
               {"pool", job != nullptr && job->layer->pool},
               {"inserted", job != nullptr ? job->layer->is_inserted : step.kernel == "copy"},
               {"permuted", job != nullptr && job->layer->is_permuted},
               {"output_bits", 8 * size_of(result.type.dtype)},
               {"output_scale", number_if_any(plan.graph->values[result.value].scale)}});
  if (job == nullptr) {
    if (stage != nullptr && step.origins.empty() && step.inputs[0].value != result.value) {
      json["reason"] = "state is written at the end of the frame, when nothing reads it any more";
    }
    return;
  }
  const int16::Layer& layer = *job->layer;
  json.update(
      {{"weight_scale", number_if_any(layer.weight_scale)}, {"sum_scale", layer.sum_scale}});
  if (job->narrowed.value != kNoValue) {
    json.update({{"pwl", layer.pwl->name},
                 {"pwl_segments", layer.pwl->segments().size()},
                 {"pwl_error", layer.pwl->error}});
  }
  if (step.origins.empty()) {
    json["reason"] = job->narrowed.value != kNoValue
                         ? "a later step needs the value in 16 bits, at this scale"
                         : "a sum needs one of its operands in 32 bits";
  }
  if (with_weights) {
    json["weights"] = integer_weights(*plan.graph, *job);
  }
}

Json describe_scales(const Model& model, const Plans& plans) {
  Json scales = Json::object();
  for (const auto* ids : {&model.graph.inputs, &model.graph.outputs}) {
    for (const ValueId id : *ids) {
      for (const auto& plan : plans) {
        const Graph& graph = *plan->graph;
        for (const ValueId own : ids == &model.graph.inputs ? graph.inputs : graph.outputs) {
          if (graph.name(own) == model.graph.name(id) && graph.values[own].scale > 0) {
            scales[graph.name(own)] = graph.values[own].scale;
          }
        }
      }
    }
  }
  return scales;
}

double resolution_of(const Graph& graph, const Step& step) {
  const bool is_narrow = !step.outputs.empty() && step.outputs[0].type.dtype == DType::int16;
  const double scale = is_narrow ? graph.values[step.outputs[0].value].scale : 0;
  return scale > 0 ? 1 / scale : 0;
}

Tensor as_real(const Graph& graph, ValueId id, const Tensor& tensor) {
  const double scale = graph.values[id].scale;
  if (scale == 0 || is_floating(tensor.dtype())) {
    return tensor;
  }
  std::vector<double> values = to_doubles(tensor);
  std::ranges::for_each(values, [&](double& value) { value /= scale; });
  Tensor real(DType::float32, tensor.shape());
  store(values, real);
  return real;
}

}  // namespace lamina
