#include "ops/registry.h"

#include <algorithm>
#include <map>

#include "base/error.h"
#include "ops/family.h"

namespace lamina {
namespace {

using Table = std::map<std::string_view, OperatorRow>;

Table gather_families() {
  Table rows;
  for (const auto family : {
           attention_operators,   bit_operators,           cast_operators,
           control_operators,     conv_operators,          deform_conv_operators,
           einsum_operators,      elementwise_operators,   filter_bank_operators,
           filtering_operators,   gather_operators,        generator_operators,
           grid_sample_operators, image_operators,         linear_algebra_operators,
           logic_operators,       loss_operators,          math_operators,
           matmul_operators,      normalization_operators, packed_block_operators,
           pad_operators,         patch_operators,         pool_operators,
           quantized_operators,   random_operators,        ranking_operators,
           rearrange_operators,   recurrent_operators,     reduce_operators,
           region_operators,      reshape_operators,       resize_operators,
           sequence_operators,    softmax_operators,       spectrum_operators,
           state_space_operators, suppression_operators,   triangular_operators,
           view_operators,
       }) {
    for (const OperatorRow& row : family()) {
      rows.emplace(row.type, row);
    }
  }
  return rows;
}

const Table& table() {
  static const Table rows = gather_families();
  return rows;
}

struct Missing {
  int count = 0;
  std::string_view first_node;
};

void find_missing(const Graph& graph, std::map<std::string_view, Missing>& missing) {
  for (const Node& node : graph.nodes) {
    if (!node.op && !table().contains(node.type)) {
      ++missing.try_emplace(node.type, Missing{0, node.name}).first->second.count;
    }
    for (const auto& [name, attribute] : node.attributes.all()) {
      const auto* body = std::get_if<std::shared_ptr<const Graph>>(&attribute);
      if (body != nullptr && *body) {
        find_missing(**body, missing);
      }
    }
  }
}

void refuse_missing(const Graph& graph) {
  std::map<std::string_view, Missing> missing;
  find_missing(graph, missing);
  if (missing.empty()) {
    return;
  }
  std::string list;
  for (const auto& [type, uses] : missing) {
    list += list.empty() ? "" : ", ";
    list += uses.count == 1
                ? fmt::format("{} (1 node, \"{}\")", type, uses.first_node)
                : fmt::format("{} ({} nodes, such as \"{}\")", type, uses.count, uses.first_node);
  }
  fail<Unsupported>("the model uses {} that Lamina does not have: {}",
                    missing.size() == 1 ? "an operator" : "operators", list);
}

void check_counts(const Node& node, const OperatorRow& row) {
  if (node.inputs.size() > row.most_inputs) {
    fail<InvalidModel>("it has {} inputs, but takes at most {}", node.inputs.size(),
                       row.most_inputs);
  }
  // An operator that takes any number of inputs has no optional ones.
  const std::size_t required = row.most_inputs == kAnyNumber
                                   ? std::max(row.least_inputs, node.inputs.size())
                                   : row.least_inputs;
  for (std::size_t i = 0; i < required; ++i) {
    if (node.input(i) == kNoValue) {
      fail<InvalidModel>("its input {} is missing", i);
    }
  }
  if (node.outputs.size() > row.most_outputs) {
    fail<InvalidModel>("it has {} outputs, but gives at most {}", node.outputs.size(),
                       row.most_outputs);
  }
  if (node.writes().empty()) {
    throw InvalidModel("it has no output");
  }
}

}  // namespace

OperatorPointer share(std::unique_ptr<const Operator> op) {
  return op;
}

void bind_operators(Graph& graph) {
  refuse_missing(graph);
  for (Node& node : graph.nodes) {
    if (node.op) {
      continue;
    }
    try {
      const OperatorRow& row = table().at(node.type);
      check_counts(node, row);
      node.op = row.make(node);
    } catch (const Error&) {
      rethrow_with_context(node.label());
    }
  }
}

}  // namespace lamina
