#include "ops/family.h"

namespace lamina {

Family attention_operators() {
  return {};
}

}  // namespace lamina
