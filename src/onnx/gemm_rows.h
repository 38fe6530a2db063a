// The Gemm of opset 29, whose first operand may have any rank.
#pragma once

#include "onnx/rewrite.h"

namespace lamina::onnx {

/// Has a Gemm multiply the rows of its first operand as one matrix, if the file declares another
/// rank for it. Passes rely on a Gemm's result being a matrix, and the reshapes would keep them
/// from fusing an ordinary one, so that is left alone.
void gather_gemm_rows(Rewrite& edit);

}  // namespace lamina::onnx
