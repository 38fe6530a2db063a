#include "backends/cpu/typed.h"

#include "backends/cpu/kernels/typed.h"
#include "ops/einsum.h"
#include "ops/gather.h"
#include "ops/ranking.h"

namespace lamina::cpu {

Area typed_area() {
  return {{
      {is_pointwise, takes_pointwise, lower_pointwise},
      {is_one_of<Gather>, takes_all, lower_gather},
      {is_one_of<Scatter>, takes_scatter, lower_scatter},
      {is_one_of<ArgBest>, takes_ranking, lower_arg_best},
      {is_one_of<TopK>, takes_ranking, lower_top_k},
      {[](const Node& node) { return node.type == "CumSum"; }, takes_cumulative_sum,
       lower_cumulative_sum},
      {[](const Node& node) { return node.type == "Trilu"; }, takes_all, lower_triangle},
      // Passes replace these, so they have no kernels of their own.
      {is_one_of<Einsum>, is_plain_float, nullptr},
      {[](const Node& node) { return node.type == "LpNormalization"; }, is_plain_float, nullptr},
  }};
}

Tensor widened_constant(Isa isa, WeightCache& weights, const Tensor& constant) {
  const auto widen = [&](void* to) {
    const void* from = constant.data();
    conversion_loop(isa, constant.dtype(), DType::float32)(&from, to, constant.size());
  };
  const std::shared_ptr<const void> floats =
      weights.find(constant, "float32", constant.size() * sizeof(float), widen);
  return {DType::float32, constant.shape(), std::const_pointer_cast<void>(floats)};
}

}  // namespace lamina::cpu
