// Two operators that only rewrites make. Ranks are unknown while a model is read, so whatever
// depends on one is left to these, which cost nothing in a run.
#pragma once

#include <functional>
#include <memory>

#include "ops/operator.h"

namespace lamina::onnx {

/// May look at the types and shapes of the arguments, and may refuse them as a shape rule does.
using ShapeFunction = std::function<Tensor(const Arguments&)>;

/// An operator that planning computes, as it does Shape.
std::shared_ptr<const Operator> make_from_shapes(ShapeFunction function);

/// A Transpose whose order of axes is its second input.
std::shared_ptr<const Operator> make_permute();

/// The tensor that lists these sizes or axes.
Tensor to_list(const Shape& list);

}  // namespace lamina::onnx
