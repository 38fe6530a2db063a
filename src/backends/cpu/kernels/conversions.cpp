// Conversions between element types. They round and wrap as the reference does.

#include <bit>

#include "backends/cpu/kernels/targets.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "backends/cpu/kernels/conversions.cpp"
#include <hwy/foreach_target.h>

#include "backends/cpu/kernels/loops-inl.h"

HWY_BEFORE_NAMESPACE();
namespace lamina::cpu::HWY_NAMESPACE {
namespace {

template <class From, class To>
HWY_INLINE To plain(From value) {
  return static_cast<To>(value);
}

template <class From, class To>
HWY_INLINE To truth(From value) {
  return value != 0 ? 1 : 0;
}

/// Drops the fraction, saturates at 64 bits, and wraps to fewer. NaN gives 0.
template <class From, class To>
HWY_INLINE To truncated(From value) {
  using Wide = std::conditional_t<std::is_same_v<To, uint64_t>, To, int64_t>;
  const double real = value;
  if (real >= static_cast<double>(std::numeric_limits<Wide>::max())) {
    return static_cast<To>(std::numeric_limits<Wide>::max());
  }
  if (real < 0) {
    return static_cast<To>(static_cast<int64_t>(std::max(real, -0x1p63)));
  }
  return std::isnan(real) ? 0 : static_cast<To>(static_cast<Wide>(real));
}

template <class From, class To>
HWY_INLINE To small_truncated(From value) {
  return static_cast<int32_t>(value);
}

template <class From, class To>
constexpr ElementLoop kTruncation =
    fast_if_moderate<From, 31, kLoop<small_truncated<From, To>>, kLoop<truncated<From, To>>>;

HWY_INLINE float from_bfloat16(uint16_t bits) {
  return std::bit_cast<float>(uint32_t{bits} << 16);
}

HWY_INLINE uint16_t to_bfloat16(float value) {
  const auto bits = std::bit_cast<uint32_t>(value);
  const uint32_t rounded = bits + 0x7FFF + (bits >> 16 & 1);
  return static_cast<uint16_t>(((bits & 0x7FFFFFFF) > 0x7F800000 ? bits | 0x400000 : rounded) >>
                               16);
}

HWY_INLINE float from_float16(uint16_t bits) {
  const int32_t magnitude = bits & 0x7FFF;
  // The exponent's bias grows from 15 to 127, and its top value from 31 to 255.
  const int32_t normal = (magnitude << 13) + (magnitude >= 0x7C00 ? 224 << 23 : 112 << 23);
  const auto denormal = std::bit_cast<int32_t>(static_cast<float>(magnitude) * 0x1p-24F);
  return std::bit_cast<float>(uint32_t{bits & 0x8000U} << 16 |
                              static_cast<uint32_t>(magnitude < 0x400 ? denormal : normal));
}

HWY_INLINE uint16_t to_float16(float value) {
  const auto bits = std::bit_cast<uint32_t>(value);
  const uint32_t magnitude = bits & 0x7FFFFFFF;
  const uint32_t normal = (magnitude - (112U << 23) + 0xFFF + (magnitude >> 13 & 1)) >> 13;
  // The last place of a half is that of a denormal float16, so the sum does the rounding.
  const uint32_t denormal = std::bit_cast<uint32_t>(std::abs(value) + 0.5F) - 0x3F000000;
  const uint32_t result = magnitude > 0x7F800000   ? 0x7E00
                          : magnitude < 113U << 23 ? denormal
                                                   : std::min(normal, 0x7C00U);
  return static_cast<uint16_t>((bits >> 16 & 0x8000) | result);
}

/// Rounds to the float with an odd last bit, after which a second rounding is as good as one.
template <uint16_t (*kNarrow)(float)>
HWY_INLINE uint16_t narrowed_double(double value) {
  const auto nearest = static_cast<float>(value);
  auto bits = std::bit_cast<uint32_t>(nearest);
  if (nearest != value && !std::isnan(value)) {
    bits = (std::abs(nearest) > std::abs(value) ? bits - 1 : bits) | 1;
  }
  return kNarrow(std::bit_cast<float>(bits));
}

// Highway's emulation on the baseline neither rounds to nearest nor keeps infinities.
constexpr bool kHasFloat16 = HWY_TARGET != HWY_SSSE3;
constexpr hn::Rebind<hwy::float16_t, Tag> kHalfTag;

bool widen_float16(const void* const* from, void* to, int64_t count) {
  const auto* halves = static_cast<const hwy::float16_t*>(from[0]);
  auto* floats = static_cast<float*>(to);
  int64_t done = 0;
  for (; kHasFloat16 && done + kLanes <= count; done += kLanes) {
    hn::StoreU(hn::PromoteTo(kTag, hn::LoadU(kHalfTag, halves + done)), kTag, floats + done);
  }
  const void* rest = halves + done;
  return kLoop<from_float16>(&rest, floats + done, count - done);
}

bool narrow_to_float16(const void* const* from, void* to, int64_t count) {
  const auto* floats = static_cast<const float*>(from[0]);
  auto* halves = static_cast<hwy::float16_t*>(to);
  int64_t done = 0;
  for (; kHasFloat16 && done + kLanes <= count; done += kLanes) {
    hn::StoreU(hn::DemoteTo(kHalfTag, hn::LoadU(kTag, floats + done)), kHalfTag, halves + done);
  }
  const void* rest = floats + done;
  return kLoop<to_float16>(&rest, halves + done, count - done);
}

struct Row {
  DType from;
  DType to;
  ElementLoop loop;
};

template <class From, class To>
constexpr Row kPlain{dtype_of<From>(), dtype_of<To>(), kLoop<plain<From, To>>};

template <class From>
constexpr Row kToBool{dtype_of<From>(), DType::boolean, kLoop<truth<From, uint8_t>>};

template <class From, class To>
constexpr Row kToInteger{dtype_of<From>(), dtype_of<To>(), kTruncation<From, To>};

constexpr Row kRows[] = {
    // Among the types that have arithmetic.
    kPlain<int64_t, float>,
    kPlain<int64_t, int32_t>,
    kPlain<int64_t, double>,
    kPlain<int32_t, float>,
    kPlain<int32_t, int64_t>,
    kPlain<int32_t, double>,
    kPlain<float, double>,
    kPlain<double, float>,
    kToInteger<float, int32_t>,
    kToInteger<float, int64_t>,
    kToInteger<double, int32_t>,
    kToInteger<double, int64_t>,
    // To those.
    {DType::float16, DType::float32, widen_float16},
    {DType::bfloat16, DType::float32, kLoop<from_bfloat16>},
    {DType::boolean, DType::int32, kLoop<truth<uint8_t, int32_t>>},
    kPlain<uint8_t, float>,
    kPlain<uint8_t, int32_t>,
    kPlain<int8_t, int32_t>,
    kPlain<uint16_t, int32_t>,
    kPlain<int16_t, int32_t>,
    kPlain<uint32_t, int64_t>,
    kPlain<uint64_t, double>,
    // From those.
    {DType::float32, DType::float16, narrow_to_float16},
    {DType::float32, DType::bfloat16, kLoop<to_bfloat16>},
    {DType::float64, DType::float16, kLoop<narrowed_double<to_float16>>},
    {DType::float64, DType::bfloat16, kLoop<narrowed_double<to_bfloat16>>},
    {DType::float64, DType::uint64, kLoop<truncated<double, uint64_t>>},
    kPlain<int32_t, int8_t>,
    kPlain<int32_t, int16_t>,
    kToBool<float>,
    kToBool<double>,
    kToBool<int32_t>,
    kToBool<int64_t>,
};

ElementLoop find_conversion(DType from, DType to) {
  for (const Row& row : kRows) {
    if (row.from == from && row.to == to) {
      return row.loop;
    }
  }
  return nullptr;
}

}  // namespace
}  // namespace lamina::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
lamina::cpu::ElementLoop lamina::cpu::conversion_loop(Isa isa, DType from, DType to) {
  return LAMINA_FOR_ISA(isa, find_conversion)(from, to);
}
#endif
