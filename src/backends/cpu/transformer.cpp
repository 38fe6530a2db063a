// The kernels and fusions that transformers need.

#include "passes/transformer.h"

#include "backends/cpu/family.h"
#include "backends/cpu/transformer.h"
#include "ops/attention.h"
#include "ops/fused_attention.h"
#include "ops/matmul.h"
#include "ops/normalization.h"

namespace lamina::cpu {

Area transformer_area() {
  return {
      .families =
          {
              {is_one_of<MatMul, Gemm>, is_plain_float, lower_matmul, true},
              {is_one_of<Outline>, takes_all, [](Lowering& /*lowering*/, const Node& /*node*/) {}},
              {is_one_of<LayerNormalization, RmsNormalization>, is_plain_float,
               lower_row_normalization, true},
              {is_one_of<FusedAttention>, takes_fused_attention, lower_fused_attention},
              {is_one_of<Attention>, takes_attention, lower_attention},
              {is_one_of<RotaryEmbedding>, takes_rotation, lower_rotation},
              {is_one_of<InstanceNormalization, GroupNormalization>, takes_normalization,
               lower_normalization, true},
              {is_one_of<Softmax>, is_plain_float, lower_softmax},
          },
      .before_epilogues = {{"skip_identities", skip_identities},
                           {"fuse_normalizations", fuse_normalizations},
                           {"fuse_attention", fuse_attention}},
  };
}

}  // namespace lamina::cpu
