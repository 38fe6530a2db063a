#include "backends/cpu/family.h"

namespace lamina::cpu {

Area recurrent_area() {
  return {};
}

}  // namespace lamina::cpu
