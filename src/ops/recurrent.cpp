#include "ops/family.h"

namespace lamina {

Family recurrent_operators() {
  return {};
}

}  // namespace lamina
