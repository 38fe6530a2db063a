// Every backend and instruction set that can run here, for tests that run on all of them.
#pragma once

#include <string>
#include <vector>

#include "backends/cpu/isa.h"

namespace lamina::test {

struct TestTarget {
  std::string name() const { return isa.empty() ? backend : backend + "_" + isa; }

  std::string backend;
  /// For `LAMINA_ISA`.
  std::string isa;
};

inline std::vector<TestTarget> all_targets() {
  std::vector<TestTarget> targets;
  for (const cpu::Isa isa : cpu::usable_isas()) {
    targets.push_back({"cpu", std::string(cpu::name_of(isa))});
  }
  return targets;
}

}  // namespace lamina::test
