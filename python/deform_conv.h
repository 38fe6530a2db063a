// `lamina._native.DeformConvolution`, for `lamina.torch`.
#pragma once

#include "convert.h"

namespace lamina::python {

void define_deform_convolution(nb::module_& module);

}  // namespace lamina::python
