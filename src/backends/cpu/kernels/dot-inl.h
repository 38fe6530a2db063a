// The integer dot products that Highway lacks. Highway includes this once for each target.
#if defined(LAMINA_DOT_INL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef LAMINA_DOT_INL_H
#undef LAMINA_DOT_INL_H
#else
#define LAMINA_DOT_INL_H
#endif

#include "backends/cpu/kernels/vector-inl.h"

#undef LAMINA_X86
#if HWY_TARGET == HWY_AVX3
#define LAMINA_X86(instruction) _mm512_##instruction
#elif HWY_TARGET == HWY_AVX2
#define LAMINA_X86(instruction) _mm256_##instruction
#elif HWY_TARGET == HWY_SSSE3
#define LAMINA_X86(instruction) _mm_##instruction
#endif

HWY_BEFORE_NAMESPACE();
namespace lamina::cpu::HWY_NAMESPACE {

using SumTag = hn::RebindToSigned<Tag>;
using SumVector = hn::Vec<SumTag>;
constexpr SumTag kSumTag;

/// In each lane, the dot product of two pairs of int16.
template <class V>
HWY_INLINE V dot_pairs(V a, V b) {
#ifdef LAMINA_X86
  const hn::Repartition<int16_t, hn::DFromV<V>> words;
  V unused = a;
  return hn::ReorderWidenMulAccumulate(hn::DFromV<V>(), hn::BitCast(words, a),
                                       hn::BitCast(words, b), hn::Zero(hn::DFromV<V>()), unused);
#else
  return hn::ShiftRight<16>(hn::ShiftLeft<16>(a)) * hn::ShiftRight<16>(hn::ShiftLeft<16>(b)) +
         hn::ShiftRight<16>(a) * hn::ShiftRight<16>(b);
#endif
}

/// A plain sum. Left to itself, GCC computes it in the term's register and copies it back, which
/// costs a fifth of a product's time.
template <class V>
HWY_INLINE V accumulate(V sum, V term) {
#if HWY_TARGET == HWY_AVX3 || HWY_TARGET == HWY_AVX2
  asm("vpaddd %1, %0, %0" : "+v"(sum.raw) : "v"(term.raw));
  return sum;
#else
  return sum + term;
#endif
}

#ifdef LAMINA_X86

/// In each 16 bits, the dot product of two unsigned bytes and two signed ones. It saturates.
HWY_INLINE SumVector dot_bytes(SumVector inputs, SumVector weights) {
  return {LAMINA_X86(maddubs_epi16)(inputs.raw, weights.raw)};
}

HWY_INLINE SumVector add_halves(SumVector a, SumVector b) {
  return {LAMINA_X86(add_epi16)(a.raw, b.raw)};
}

/// Adds to each lane the dot product of four unsigned bytes and four signed ones. As assembly it
/// needs no flag, so the compiler cannot use these instruction sets anywhere else.
HWY_INLINE SumVector add_dot_vnni(SumVector sum, SumVector inputs, SumVector weights) {
#if HWY_TARGET == HWY_AVX3
  asm("vpdpbusd %2, %1, %0" : "+v"(sum.raw) : "v"(inputs.raw), "v"(weights.raw));
#else
  asm("%{vex%} vpdpbusd %2, %1, %0" : "+x"(sum.raw) : "x"(inputs.raw), "x"(weights.raw));
#endif
  return sum;
}

/// Likewise, of two pairs of int16.
HWY_INLINE SumVector add_pairs_vnni(SumVector sum, SumVector inputs, SumVector weights) {
#if HWY_TARGET == HWY_AVX3
  asm("vpdpwssd %2, %1, %0" : "+v"(sum.raw) : "v"(inputs.raw), "vm"(weights.raw));
#else
  asm("%{vex%} vpdpwssd %2, %1, %0" : "+x"(sum.raw) : "x"(inputs.raw), "xm"(weights.raw));
#endif
  return sum;
}

#endif

}  // namespace lamina::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
