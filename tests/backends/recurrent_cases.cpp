#include "backends/cases.h"

namespace lamina::test {

std::vector<Case> recurrent_cases() {
  return {};
}

}  // namespace lamina::test
