// Turns a formula for one element into a loop that the compiler vectorises for the target, which
// Highway cannot do for every pair of types. Highway includes this once for each target.
#if defined(LAMINA_LOOPS_INL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef LAMINA_LOOPS_INL_H
#undef LAMINA_LOOPS_INL_H
#else
#define LAMINA_LOOPS_INL_H
#endif

#include <cmath>
#include <utility>

#include "backends/cpu/kernels/typed.h"
#include "backends/cpu/kernels/vector-inl.h"

// At -O2, GCC vectorises a loop only if that takes no test for overlap and leaves no remainder.
#if HWY_COMPILER_CLANG
#define LAMINA_INDEPENDENT
#else
#define LAMINA_INDEPENDENT _Pragma("GCC ivdep")
#endif

HWY_BEFORE_NAMESPACE();
namespace lamina::cpu::HWY_NAMESPACE {

/// Calls `visit(i)` for each index. No call reads what another writes.
template <int64_t kGroup, class Visitor>
HWY_INLINE void for_each_element(int64_t count, const Visitor& visit) {
  const int64_t whole = count & -kGroup;
  LAMINA_INDEPENDENT
  for (int64_t i = 0; i < whole; ++i) {
    visit(i);
  }
  for (int64_t i = whole; i < count; ++i) {
    visit(i);
  }
}

template <class... Types>
constexpr int64_t kElementsPerVector = kLanes * sizeof(float) / std::min({sizeof(Types)...});

template <auto kFormula>
struct Looped;

template <class To, class... From, To (*kFormula)(From...)>
struct Looped<kFormula> {
  static bool run(const void* const* from, void* to, int64_t count) {
    unpack(from, static_cast<To*>(to), count, std::index_sequence_for<From...>());
    return true;
  }

  template <std::size_t... kIndex>
  static HWY_INLINE void unpack(const void* const* from, To* to, int64_t count,
                                std::index_sequence<kIndex...> /*indices*/) {
    apply(to, count, static_cast<const From*>(from[kIndex])...);
  }

  static HWY_INLINE void apply(To* to, int64_t count, const From*... from) {
    for_each_element<kElementsPerVector<To, From...>>(
        count, [=](int64_t i) LAMINA_LAMBDA { to[i] = kFormula(from[i]...); });
  }
};

template <auto kFormula>
constexpr ElementLoop kLoop = Looped<kFormula>::run;

/// The fast loop if all of the first argument is below 2^kExponent in magnitude, else the other.
template <class T, int kExponent, ElementLoop kFast, ElementLoop kGeneral>
bool fast_if_moderate(const void* const* from, void* to, int64_t count) {
  const auto* values = static_cast<const T*>(from[0]);
  hwy::MakeSigned<T> outside = 0;
  for_each_element<kElementsPerVector<T>>(count, [&](int64_t i) LAMINA_LAMBDA {
    outside |= std::abs(values[i]) < static_cast<T>(int64_t{1} << kExponent) ? 0 : -1;
  });
  return (outside == 0 ? kFast : kGeneral)(from, to, count);
}

}  // namespace lamina::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
