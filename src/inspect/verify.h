// The report of `verify`, as JSON.
#pragma once

#include <span>
#include <string>

#include "lamina/session.h"
#include "runtime/executable.h"

namespace lamina {

/// The expected tensors have the names of outputs.
std::string verify(const Model& model, const Executable& executable, std::span<const Tensor> inputs,
                   const VerifyOptions& options);

}  // namespace lamina
