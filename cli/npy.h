// NumPy's file of one array, as `numpy.lib.format` defines it.
#pragma once

#include <string>
#include <string_view>

#include "lamina/tensor.h"

namespace lamina::cli {

bool is_npy(std::string_view bytes);

/// Versions 1 to 3, in either byte order and either axis order.
Tensor decode_npy(std::string_view bytes);

/// NumPy has no bfloat16, so that is written as float32.
std::string encode_npy(const Tensor& tensor);

}  // namespace lamina::cli
