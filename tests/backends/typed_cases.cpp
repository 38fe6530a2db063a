#include "backends/cases.h"

namespace lamina::test {

std::vector<Case> typed_cases() {
  return {};
}

}  // namespace lamina::test
