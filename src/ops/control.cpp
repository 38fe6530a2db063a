#include "ops/family.h"

namespace lamina {

Family control_operators() {
  return {};
}

}  // namespace lamina
