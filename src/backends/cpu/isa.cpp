#include "backends/cpu/isa.h"

#include <algorithm>
#include <array>

#include "backends/cpu/kernels/kernels.h"
#include "base/error.h"
#include "base/os.h"

#if defined(__x86_64__)
#include <cpuid.h>
#endif

namespace lamina::cpu {
namespace {

constexpr std::array<std::string_view, 3> kIsaNames = {"baseline", "avx2", "avx512"};

/// By `Isa`. That the system saves the registers was checked with the instruction set itself.
std::array<bool, 3> detect_vnni() {
  std::array<bool, 3> found{};
#if defined(__x86_64__)
  unsigned eax = 0;
  unsigned ebx = 0;
  unsigned ecx = 0;
  unsigned edx = 0;
  if (__get_cpuid_count(7, 0, &eax, &ebx, &ecx, &edx) != 0) {
    constexpr unsigned kAvx512Vnni = 1 << 11;
    constexpr unsigned kAvxVnni = 1 << 4;
    found[static_cast<int>(Isa::avx512)] = (ecx & kAvx512Vnni) != 0;
    found[static_cast<int>(Isa::avx2)] =
        eax >= 1 && __get_cpuid_count(7, 1, &eax, &ebx, &ecx, &edx) != 0 && (eax & kAvxVnni) != 0;
  }
#endif
  return found;
}

}  // namespace

std::string_view name_of(Isa isa) {
  return kIsaNames[static_cast<int>(isa)];
}

std::vector<Isa> usable_isas() {
  std::vector<Isa> isas = {Isa::baseline, Isa::avx2, Isa::avx512};
  std::erase_if(isas, [](Isa isa) { return !has_kernels(isa); });
  return isas;
}

Isa choose_isa() {
  const std::string cap = os::environment("LAMINA_ISA");
  const auto found = std::ranges::find(kIsaNames, cap);
  if (!cap.empty() && found == kIsaNames.end()) {
    fail<InvalidInput>("LAMINA_ISA must be baseline, avx2 or avx512, not \"{}\"", cap);
  }
  std::vector<Isa> isas = usable_isas();
  std::erase_if(isas, [&](Isa isa) { return static_cast<int>(isa) > found - kIsaNames.begin(); });
  if (isas.empty()) {
    throw DeviceError("this build has no CPU kernels that this processor and LAMINA_ISA allow");
  }
  return isas.back();
}

bool has_vnni(Isa isa) {
  static const std::array<bool, 3> found = detect_vnni();
  return found[static_cast<int>(isa)] && os::environment("LAMINA_ISA") != name_of(Isa::avx2);
}

}  // namespace lamina::cpu
