#include "backends/cases.h"

namespace lamina::test {

std::vector<Case> transformer_cases() {
  return {};
}

}  // namespace lamina::test
