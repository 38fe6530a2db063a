#include "backends/cpu/isa.h"

#include <algorithm>
#include <array>

#include "backends/cpu/kernels/kernels.h"
#include "base/error.h"
#include "base/os.h"

namespace lamina::cpu {
namespace {

constexpr std::array<std::string_view, 3> kNames = {"baseline", "avx2", "avx512"};

}  // namespace

std::string_view name_of(Isa isa) {
  return kNames[static_cast<int>(isa)];
}

std::vector<Isa> usable_isas() {
  std::vector<Isa> isas = {Isa::baseline, Isa::avx2, Isa::avx512};
  std::erase_if(isas, [](Isa isa) { return !has_kernels(isa); });
  return isas;
}

Isa choose_isa() {
  const std::string cap = os::environment("LAMINA_ISA");
  const auto found = std::ranges::find(kNames, cap);
  if (!cap.empty() && found == kNames.end()) {
    fail<InvalidInput>("LAMINA_ISA must be baseline, avx2 or avx512, not \"{}\"", cap);
  }
  std::vector<Isa> isas = usable_isas();
  std::erase_if(isas, [&](Isa isa) { return static_cast<int>(isa) > found - kNames.begin(); });
  if (isas.empty()) {
    throw DeviceError("this build has no CPU kernels that this processor and LAMINA_ISA allow");
  }
  return isas.back();
}

}  // namespace lamina::cpu
