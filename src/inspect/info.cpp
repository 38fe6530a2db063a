// The report on a file, before any plan.

#include "inspect/json.h"
#include "inspect/reports.h"

namespace lamina {
namespace {

Json describe_values(std::span<const ValueInfo> values) {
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
  return dump({{"schema", kReportSchema},
               {"producer", model.producer},
               {"ir_version", model.ir_version},
               {"opsets", model.opsets},
               {"inputs", describe_values(inputs)},
               {"outputs", describe_values(outputs)},
               {"metadata", model.metadata},
               {"nodes", model.file_nodes.size()},
               {"operators", operators},
               {"external_data", model.external_files},
               {"parameters", weights.parameters},
               {"weight_bytes", weights.bytes}});
}

}  // namespace lamina
