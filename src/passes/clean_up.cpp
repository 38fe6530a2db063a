#include "passes/clean_up.h"

#include "base/error.h"
#include "ops/random.h"
#include "ops/registry.h"
#include "passes/passes.h"
#include "passes/quantized.h"

namespace lamina {
namespace {

void fold(Graph& graph, std::string_view spared) {
  try {
    apply_pass("fold_constants", graph, [&](Graph& same) { fold_constants(same, spared); });
  } catch (const InvalidInput& error) {
    throw InvalidModel(error.what());
  }
}

}  // namespace

void clean_up(Graph& graph, const CleanUp& options) {
  // First, since only the nodes that the outputs need have to be supported.
  apply_pass("remove_dead_code", graph, &remove_dead_code);
  bind_operators(graph);
  if (options.seed) {
    seed_random_operators(graph, *options.seed);
  }
  if (!options.fold) {
    return;
  }
  if (options.fuse) {
    fold(graph, "DequantizeLinear");
    apply_pass("join_quantized", graph, &join_quantized);
    apply_pass("remove_dead_code", graph, &remove_dead_code);
  }
  fold(graph, {});
  apply_pass("view_single_gathers", graph, &view_single_gathers);
  if (options.fuse) {
    apply_pass("fold_scales", graph, &fold_scales);
  }
  apply_pass("remove_dead_code", graph, &remove_dead_code);
}

}  // namespace lamina
