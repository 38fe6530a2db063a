#include "ops/family.h"

namespace lamina {

Family quantized_operators() {
  return {};
}

}  // namespace lamina
