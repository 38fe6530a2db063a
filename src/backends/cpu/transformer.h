// The operators of a transformer that `lowering.h` does not list.
#pragma once

#include "backends/cpu/lowering.h"

namespace lamina::cpu {

/// The standard's Attention.
bool takes_attention(const Node& node, const Facts& facts);
void lower_attention(Lowering& lowering, const Node& node);

bool takes_fused_attention(const Node& node, const Facts& facts);
void lower_fused_attention(Lowering& lowering, const Node& node);

bool takes_rotation(const Node& node, const Facts& facts);
void lower_rotation(Lowering& lowering, const Node& node);

/// LayerNormalization and RMSNormalization.
void lower_row_normalization(Lowering& lowering, const Node& node);

}  // namespace lamina::cpu
