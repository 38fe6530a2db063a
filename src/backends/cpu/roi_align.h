// RoiAlign.
#pragma once

#include "backends/cpu/family.h"

namespace lamina::cpu {

Family roi_align_family();

}  // namespace lamina::cpu
