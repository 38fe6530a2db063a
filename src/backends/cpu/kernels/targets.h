// Which of Highway's targets the kernels are compiled for. Comes before any of Highway's headers.
#pragma once

#include "backends/cpu/kernels/kernels.h"

#if defined(__aarch64__)
// Every such processor has NEON. To choose at run time, Highway would also require the
// cryptographic extension, which some lack. This is its switch for not choosing.
#define TOOLCHAIN_MISS_SYS_AUXV_H
#endif
#define HWY_WANT_SSSE3 1
#define HWY_DISABLED_TARGETS (~(HWY_AVX3 | HWY_AVX2 | HWY_SSSE3 | HWY_NEON))

// Highway's own dispatch is one setting for the whole process, the host program's code included.
// This picks a function for one session instead.
#define LAMINA_FOR_ISA(isa, function)                            \
  std::array<decltype(&HWY_STATIC_DISPATCH(function)), 3>{       \
      &HWY_STATIC_DISPATCH(function), HWY_CHOOSE_AVX2(function), \
      HWY_CHOOSE_AVX3(function)}[static_cast<int>(isa)]

// A lambda takes neither the target of the function around it nor its inlining.
#define LAMINA_LAMBDA HWY_ATTR __attribute__((always_inline))

// Arrays of vectors stay in registers only if every loop over them is unrolled.
#define LAMINA_UNROLL _Pragma("GCC unroll 32")
