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

/// Each `Isa`, and then a cap that allows all of the widest one's extensions.
constexpr std::array<std::string_view, 4> kIsaNames = {"baseline", "avx2", "avx512", "amx"};

/// That the system saves the vector registers was checked with the instruction set itself.
struct Extensions {
  /// By `Isa`.
  std::array<bool, 3> vnni{};
  bool bfloat16 = false;
  bool amx = false;
};

Extensions detect_extensions() {
  Extensions found;
#if defined(__x86_64__)
  struct Leaf {
    unsigned eax = 0;
    unsigned ebx = 0;
    unsigned ecx = 0;
    unsigned edx = 0;
  };
  Leaf first;
  Leaf second;
  __get_cpuid_count(7, 0, &first.eax, &first.ebx, &first.ecx, &first.edx);
  if (first.eax >= 1) {
    __get_cpuid_count(7, 1, &second.eax, &second.ebx, &second.ecx, &second.edx);
  }
  constexpr unsigned kAvx512Vnni = 1 << 11;
  constexpr unsigned kAvxVnni = 1 << 4;
  constexpr unsigned kAvx512Bfloat16 = 1 << 5;
  // Its bfloat16, its tiles and its int8.
  constexpr unsigned kAmx = 1 << 22 | 1 << 24 | 1 << 25;
  found.vnni = {false, (second.eax & kAvxVnni) != 0, (first.ecx & kAvx512Vnni) != 0};
  found.bfloat16 = (second.eax & kAvx512Bfloat16) != 0;
  found.amx = (first.edx & kAmx) == kAmx;
#endif
  return found;
}

const Extensions& extensions() {
  static const Extensions found = detect_extensions();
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
    fail<InvalidInput>("LAMINA_ISA must be baseline, avx2, avx512 or amx, not \"{}\"", cap);
  }
  std::vector<Isa> isas = usable_isas();
  std::erase_if(isas, [&](Isa isa) { return static_cast<int>(isa) > found - kIsaNames.begin(); });
  if (isas.empty()) {
    throw DeviceError("this build has no CPU kernels that this processor and LAMINA_ISA allow");
  }
  return isas.back();
}

bool has_vnni(Isa isa) {
  return extensions().vnni[static_cast<int>(isa)] &&
         os::environment("LAMINA_ISA") != name_of(Isa::avx2);
}

bool has_bfloat16(Isa isa) {
  return isa == Isa::avx512 && extensions().bfloat16;
}

bool has_amx(Isa isa) {
  if (!has_bfloat16(isa) || !extensions().amx || os::environment("LAMINA_ISA") == name_of(isa)) {
    return false;
  }
  static const bool granted = os::request_tile_registers();
  return granted;
}

bool stages_always() {
  return os::environment("LAMINA_STAGED") == "always";
}

}  // namespace lamina::cpu
