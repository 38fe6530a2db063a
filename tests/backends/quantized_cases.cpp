#include "backends/cases.h"

namespace lamina::test {

std::vector<Case> quantized_cases() {
  return {};
}

}  // namespace lamina::test
