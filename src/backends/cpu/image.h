// ImageToTensor and TensorToImage.
#pragma once

#include "backends/cpu/family.h"

namespace lamina::cpu {

Area image_area();

}  // namespace lamina::cpu
