#include "ops/family.h"

namespace lamina {

Family sequence_operators() {
  return {};
}

}  // namespace lamina
