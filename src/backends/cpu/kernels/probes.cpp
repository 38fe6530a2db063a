#include "backends/cpu/kernels/probes.h"

#include "backends/cpu/kernels/targets.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "backends/cpu/kernels/probes.cpp"
#include <hwy/foreach_target.h>

#include "backends/cpu/kernels/dot-inl.h"

HWY_BEFORE_NAMESPACE();
namespace lamina::cpu::HWY_NAMESPACE {
namespace {

/// Independent sums, enough to hide the latency of every multiplier.
constexpr int kChains = kRegisters == 32 ? 24 : 12;
/// Vectors in one turn of a streaming loop.
constexpr int64_t kTurnVectors = 8;

/// Makes the compiler compute the value, and forget what it knows of it. It costs nothing.
template <class V>
HWY_INLINE void obscure(V& value) {
#if HWY_ARCH_X86
  asm volatile("" : "+v"(value.raw));
#else
  asm volatile("" : "+w"(value.raw));
#endif
}

/// Applies `add` to each sum in each round, and gives the count of lanes that it was applied to.
template <class V, class Add>
HWY_INLINE double repeat(int64_t rounds, V start, const Add& add) {
  V sums[kChains];
  LAMINA_UNROLL
  for (V& sum : sums) {
    sum = start;
  }
  V factor = start;
  for (int64_t round = 0; round < rounds; ++round) {
    LAMINA_UNROLL
    for (V& sum : sums) {
      obscure(factor);
      sum = add(sum, factor);
      obscure(sum);
    }
  }
  return static_cast<double>(rounds * kChains * kLanes);
}

double multiply_floats(int64_t rounds) {
  return 2 * repeat(rounds, splat(0.5F), [](Vector sum, Vector factor) LAMINA_LAMBDA {
           return hn::MulAdd(factor, factor, sum);
         });
}

#if HWY_TARGET == HWY_AVX3 || HWY_TARGET == HWY_AVX2

double multiply_with_vnni(int64_t rounds) {
  return 2 * 4 * repeat(rounds, hn::Set(kSumTag, 1), [](auto sum, auto factor) LAMINA_LAMBDA {
           return add_dot_vnni(sum, factor, factor);
         });
}

double multiply_bytes(int64_t rounds) {
  return 2 * 8 * repeat(rounds, hn::Set(kSumTag, 1), [](auto sum, auto factor) LAMINA_LAMBDA {
           const SumVector halves = add_halves(dot_bytes(factor, factor), dot_bytes(sum, factor));
           return accumulate(sum, dot_pairs(halves, factor));
         });
}

#else

double multiply_bytes(int64_t rounds) {
  return 2 * 2 * repeat(rounds, hn::Set(kSumTag, 1), [](auto sum, auto factor) LAMINA_LAMBDA {
           return accumulate(sum, dot_pairs(factor, factor));
         });
}

#endif

void read(std::byte* data, int64_t bytes, int64_t passes) {
  const auto* first = reinterpret_cast<const float*>(data);
  const float* end = first + bytes / sizeof(float);
  for (int64_t pass = 0; pass < passes; ++pass) {
    for (const float* from = first; from < end; from += kTurnVectors * kLanes) {
      LAMINA_UNROLL
      for (int64_t index = 0; index < kTurnVectors; ++index) {
        Vector value = hn::Load(kTag, from + index * kLanes);
        obscure(value);
      }
    }
  }
}

void copy(std::byte* data, int64_t bytes, int64_t passes) {
  auto* first = reinterpret_cast<float*>(data);
  const int64_t half = bytes / 2 / sizeof(float);
  for (int64_t pass = 0; pass < passes; ++pass) {
    for (float* from = first; from < first + half; from += kTurnVectors * kLanes) {
      LAMINA_UNROLL
      for (int64_t index = 0; index < kTurnVectors; ++index) {
        Vector value = hn::Load(kTag, from + index * kLanes);
        obscure(value);
        hn::Store(value, kTag, from + half + index * kLanes);
      }
    }
  }
}

Probes make_probes([[maybe_unused]] bool vnni) {
  static_assert(Probes::kBlockBytes % (2 * kTurnVectors * kLanes * sizeof(float)) == 0);
  Probes probes{multiply_floats, multiply_bytes, read, copy};
#if HWY_TARGET == HWY_AVX3 || HWY_TARGET == HWY_AVX2
  probes.bytes = vnni ? multiply_with_vnni : multiply_bytes;
#endif
  return probes;
}

}  // namespace
}  // namespace lamina::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
lamina::cpu::Probes lamina::cpu::probes_for(Isa isa) {
  return LAMINA_FOR_ISA(isa, make_probes)(has_vnni(isa));
}
#endif
