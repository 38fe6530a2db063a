// MaxUnpool.
#pragma once

#include "backends/cpu/family.h"

namespace lamina::cpu {

Family unpool_family();

}  // namespace lamina::cpu
