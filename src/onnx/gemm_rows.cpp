#include "onnx/gemm_rows.h"

#include "onnx/expansion.h"
#include "ops/checks.h"

namespace lamina::onnx {
namespace {

Tensor as_rows(const Arguments& inputs) {
  const Sizes shape = inputs[0].shape;
  expect_least_rank(inputs[0], 1);
  return to_list({element_count(shape.first(shape.size() - 1)), shape.back()});
}

}  // namespace

void gather_gemm_rows(Rewrite& edit) {
  Node& node = edit.node;
  const auto declared =
      node.input(0) == kNoValue ? std::nullopt : edit.graph().values[node.inputs[0]].info.shape;
  if (!declared || declared->size() == 2) {
    return;
  }
  const auto flatten = [&](ValueId data) {
    return edit.reshape(data, edit.from_shapes("rows", {data}, as_rows));
  };
  const ValueId a = matrix_operand(edit, node.inputs[0], flag(node.attributes, "transA"), false);
  const std::size_t columns = flag(node.attributes, "transB") ? 0 : 1;
  const ValueId shape = edit.from_shapes("shape", {a, edit.input(1), node.input(2)},
                                         [columns](const Arguments& inputs) {
                                           expect_least_rank(inputs[0], 1);
                                           expect_rank(inputs[1], 2);
                                           Shape result = inputs[0].shape;
                                           result.back() = inputs[1].shape[columns];
                                           if (inputs.has(2)) {
                                             expect_broadcasts_into(inputs[2], result);
                                           }
                                           return to_list(result);
                                         });
  node.attributes.erase("transA");
  node.inputs[0] = flatten(a);
  if (node.input(2) != kNoValue && edit.graph().constant(node.inputs[2]).shape().size() != 1) {
    node.inputs[2] = flatten(edit.before("Expand", {node.inputs[2], shape}));
  }
  edit.after(0, "Reshape", shape, {{"allowzero", int64_t{1}}});
}

}  // namespace lamina::onnx
