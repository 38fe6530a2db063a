// The kernels and fusions that transformers need.

#include "backends/cpu/family.h"
#include "ops/matmul.h"
#include "ops/normalization.h"

namespace lamina::cpu {

Area transformer_area() {
  return {{
      {is_one_of<MatMul, Gemm>, is_plain_float, lower_matmul, true},
      {is_one_of<InstanceNormalization, LayerNormalization>, takes_normalization,
       lower_normalization, true},
      {is_one_of<Softmax>, is_plain_float, lower_softmax},
  }};
}

}  // namespace lamina::cpu
