// The instruction sets that the CPU kernels are built for.
#pragma once

#include <string_view>
#include <vector>

namespace lamina::cpu {

/// From narrowest to widest. The baseline is SSSE3 on x86-64 and NEON on AArch64.
enum class Isa { baseline, avx2, avx512 };

std::string_view name_of(Isa isa);

/// Those that both this build and this processor have, from narrowest to widest.
std::vector<Isa> usable_isas();

/// The widest usable one that `LAMINA_ISA` allows.
Isa choose_isa();

/// Whether kernels of that width may sum bytes with VNNI. `LAMINA_ISA=avx2` rules out AVX-VNNI.
bool has_vnni(Isa isa);

/// Whether they may use AVX-512's dot product of bfloat16.
bool has_bfloat16(Isa isa);

/// Whether they may use AMX, which `LAMINA_ISA=avx512` rules out. The first call that could give
/// true asks the system for its registers.
bool has_amx(Isa isa);

/// Whether `LAMINA_STAGED=always`. Every product that can be staged then is, whatever it costs, and
/// on plain loops if the processor lacks the instructions. That is for tests.
bool stages_always();

}  // namespace lamina::cpu
