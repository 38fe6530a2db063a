// What reports say of the int16 backend's steps, beyond what they say of any.
#pragma once

#include "inspect/json.h"
#include "inspect/steps.h"

namespace lamina {

/// Adds to a step's object. It leaves that of another backend's step as it is.
void describe_integer_step(const Plan& plan, const Step& step, bool with_weights, Json& json);

/// The scale of each input and output that has one, by name.
Json describe_scales(const Model& model, const Plans& plans);

/// The real size of one step of a result of 16 bits, or zero.
double resolution_of(const Graph& graph, const Step& step);

/// The real numbers that a value of the graph stands for.
Tensor as_real(const Graph& graph, ValueId id, const Tensor& tensor);

}  // namespace lamina
