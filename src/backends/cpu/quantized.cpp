#include "backends/cpu/family.h"

namespace lamina::cpu {

Area quantized_area() {
  return {};
}

}  // namespace lamina::cpu
