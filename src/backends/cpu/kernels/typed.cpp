// Arithmetic, logic and ranking, each as a formula for one element.

#include <bit>
#include <numbers>

#include "backends/cpu/kernels/targets.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "backends/cpu/kernels/typed.cpp"
#include <hwy/foreach_target.h>

#include "backends/cpu/kernels/loops-inl.h"

HWY_BEFORE_NAMESPACE();
namespace lamina::cpu::HWY_NAMESPACE {
namespace {

template <class T>
struct Numbers {
  /// Unsigned integers wrap, where signed ones may not overflow.
  using Wrapping = std::conditional_t<std::is_integral_v<T>, hwy::MakeUnsigned<T>, T>;

  static HWY_INLINE T add(T a, T b) { return T(Wrapping(a) + Wrapping(b)); }
  static HWY_INLINE T subtract(T a, T b) { return T(Wrapping(a) - Wrapping(b)); }
  static HWY_INLINE T multiply(T a, T b) { return T(Wrapping(a) * Wrapping(b)); }
  static HWY_INLINE T negate(T a) { return T(-Wrapping(a)); }
  static HWY_INLINE T minimum(T a, T b) { return keeping_nan(a, a < b ? a : b); }
  static HWY_INLINE T maximum(T a, T b) { return keeping_nan(a, a > b ? a : b); }
  static HWY_INLINE T relu(T a) { return a < 0 ? 0 : a; }
  static HWY_INLINE T sign(T a) {
    const T unless_negative = a > 0 ? 1 : a;
    return unless_negative < 0 ? -1 : unless_negative;
  }
  static HWY_INLINE uint8_t less(T a, T b) { return a < b; }
  static HWY_INLINE uint8_t less_or_equal(T a, T b) { return a <= b; }
  static HWY_INLINE uint8_t equal(T a, T b) { return a == b; }

  static HWY_INLINE T keeping_nan(T a, T otherwise) {
    if constexpr (std::is_floating_point_v<T>) {
      return std::isnan(a) ? a : otherwise;
    }
    return otherwise;
  }
};

template <class T>
struct IntegerNumbers : Numbers<T> {
  using Base = Numbers<T>;

  static HWY_INLINE T absolute(T a) { return a < 0 ? Base::negate(a) : a; }
  static HWY_INLINE T both(T a, T b) { return a & b; }
  static HWY_INLINE T either(T a, T b) { return a | b; }
  static HWY_INLINE T one_only(T a, T b) { return a ^ b; }
  static HWY_INLINE T invert(T a) { return ~a; }

  /// The lowest number over minus one overflows, so that divisor becomes one.
  static HWY_INLINE T divide(T a, T b) {
    const T flips = b == -1 ? -1 : 0;
    const T divisor = b - 2 * flips;
    // Vectors divide only reals. A double is exact for these.
    const T quotient = sizeof(T) == 4 ? T(double(a) / double(divisor)) : a / divisor;
    return Base::subtract(quotient ^ flips, flips);
  }

  static HWY_INLINE T remainder(T a, T b) {
    return Base::subtract(a, Base::multiply(divide(a, b), b));
  }

  static HWY_INLINE T modulo(T a, T b) {
    const T rest = remainder(a, b);
    return rest + (b & ((rest ^ b) < 0 ? -1 : 0) & (rest != 0 ? -1 : 0));
  }

  template <ElementLoop kDivision>
  static bool unless_by_zero(const void* const* from, void* to, int64_t count) {
    const auto* divisors = static_cast<const T*>(from[1]);
    T zeros = 0;
    for_each_element<kElementsPerVector<T>>(
        count, [&](int64_t i) LAMINA_LAMBDA { zeros |= divisors[i] == 0 ? -1 : 0; });
    return zeros == 0 && kDivision(from, to, count);
  }

  static bool powers(const void* const* from, void* to, int64_t count) {
    for (int64_t i = 0; i < count; ++i) {
      T base = static_cast<const T*>(from[0])[i];
      const T exponent = static_cast<const T*>(from[1])[i];
      if (exponent < 0 && base == 0) {
        return false;
      }
      base = exponent < 0 ? 1 / base : base;
      T result = 1;
      for (auto rest = static_cast<typename Base::Wrapping>(exponent); rest != 0; rest /= 2) {
        result = rest % 2 == 1 ? Base::multiply(result, base) : result;
        base = Base::multiply(base, base);
      }
      static_cast<T*>(to)[i] = result;
    }
    return true;
  }
};

template <class T>
struct RealNumbers {
  static constexpr T kHighest = std::numeric_limits<T>::infinity();

  static HWY_INLINE T absolute(T a) { return std::abs(a); }
  static HWY_INLINE T divide(T a, T b) { return a / b; }
  static HWY_INLINE T power(T a, T b) { return std::pow(a, b); }
  static HWY_INLINE T square_root(T a) { return std::sqrt(a); }
  static HWY_INLINE T log(T a) { return std::log(a); }
  static HWY_INLINE T sine(T a) { return std::sin(a); }
  static HWY_INLINE T cosine(T a) { return std::cos(a); }
  static HWY_INLINE T arc_tangent(T a) { return std::atan(a); }
  static HWY_INLINE uint8_t is_nan(T a) { return std::isnan(a); }
  static HWY_INLINE uint8_t is_infinite(T a) { return std::abs(a) == kHighest; }
  static HWY_INLINE uint8_t is_highest(T a) { return a == kHighest; }
  static HWY_INLINE uint8_t is_lowest(T a) { return a == -kHighest; }

  static HWY_INLINE T remainder(T a, T b) {
    // A quotient of 28 bits times a float is exact in double. The C library goes bit by bit.
    const double quotient = double{a} / b;
    if (sizeof(T) == 4 && std::abs(quotient) < 0x1p28 && std::isfinite(b)) {
      return std::copysign(static_cast<T>(a - static_cast<int32_t>(quotient) * double{b}), a);
    }
    return std::fmod(a, b);
  }

  static HWY_INLINE T modulo(T a, T b) {
    const T rest = remainder(a, b);
    return rest == 0 ? std::copysign(T{0}, b) : (rest < 0) == (b < 0) ? rest : rest + b;
  }
};

/// sin(x) or cos(x) for |x| < 2^24, as (-1)^n sin(r) with |r| <= pi / 2. The reduction is in
/// double, so that the result keeps its digits near every zero.
template <bool kCosine>
HWY_INLINE float wave(float x) {
  constexpr double kPhase = kCosine ? 0.5 : 0;
  // Adding this rounds to an integer, and leaves that in the low bits.
  constexpr double kRounder = 0x1.8p52;
  // Pi in two parts, of which the first times n is exact.
  constexpr double kPiHigh = 0x1.921fb54p1;
  constexpr double kPiLow = 0x1.10b4611a62633p-29;
  const double rounded = (x * std::numbers::inv_pi + kPhase) + kRounder;
  const double turns = (rounded - kRounder) - kPhase;
  const auto r = static_cast<float>((x - turns * kPiHigh) - turns * kPiLow);
  const float square = r * r;
  // Taylor's series, whose next term is below 1e-9.
  float series = 1.F / 6227020800.F;
  series = series * square - 1.F / 39916800;
  series = series * square + 1.F / 362880;
  series = series * square - 1.F / 5040;
  series = series * square + 1.F / 120;
  series = series * square - 1.F / 6;
  const auto odd = static_cast<uint32_t>(std::bit_cast<uint64_t>(rounded)) << 31;
  return std::bit_cast<float>(std::bit_cast<uint32_t>(r * (series * square + 1)) ^ odd);
}

/// Any byte but zero is true.
struct Truths {
  static HWY_INLINE uint8_t of(uint8_t a) { return a != 0 ? 1 : 0; }
  static HWY_INLINE uint8_t both(uint8_t a, uint8_t b) { return of(a) & of(b); }
  static HWY_INLINE uint8_t either(uint8_t a, uint8_t b) { return of(a | b); }
  static HWY_INLINE uint8_t one_only(uint8_t a, uint8_t b) { return of(a) ^ of(b); }
  static HWY_INLINE uint8_t invert(uint8_t a) { return of(a) ^ 1; }
};

template <class T>
HWY_INLINE T choose(uint8_t condition, T a, T b) {
  const T mask = condition != 0 ? T(~T{0}) : T{0};
  return (a & mask) | (b & ~mask);
}

#define LAMINA_CASE(kind, name) \
  case Operation::name:         \
    return kLoop<kind::name>

template <class T>
ElementLoop real_loop(Operation operation) {
  using Reals = RealNumbers<T>;
  if constexpr (std::is_same_v<T, float>) {
    if (operation == Operation::sine) {
      return fast_if_moderate<T, 24, kLoop<wave<false>>, kLoop<Reals::sine>>;
    }
    if (operation == Operation::cosine) {
      return fast_if_moderate<T, 24, kLoop<wave<true>>, kLoop<Reals::cosine>>;
    }
  }
  switch (operation) {
    LAMINA_CASE(Reals, divide);
    LAMINA_CASE(Reals, power);
    LAMINA_CASE(Reals, remainder);
    LAMINA_CASE(Reals, modulo);
    LAMINA_CASE(Reals, absolute);
    LAMINA_CASE(Reals, square_root);
    LAMINA_CASE(Reals, log);
    LAMINA_CASE(Reals, sine);
    LAMINA_CASE(Reals, cosine);
    LAMINA_CASE(Reals, arc_tangent);
    LAMINA_CASE(Reals, is_nan);
    LAMINA_CASE(Reals, is_infinite);
    LAMINA_CASE(Reals, is_highest);
    LAMINA_CASE(Reals, is_lowest);
    default:
      return nullptr;
  }
}

template <class T>
ElementLoop integer_loop(Operation operation) {
  using Integers = IntegerNumbers<T>;
  switch (operation) {
    LAMINA_CASE(Integers, absolute);
    LAMINA_CASE(Integers, both);
    LAMINA_CASE(Integers, either);
    LAMINA_CASE(Integers, one_only);
    LAMINA_CASE(Integers, invert);
    case Operation::divide:
      return Integers::template unless_by_zero<kLoop<Integers::divide>>;
    case Operation::remainder:
      return Integers::template unless_by_zero<kLoop<Integers::remainder>>;
    case Operation::modulo:
      return Integers::template unless_by_zero<kLoop<Integers::modulo>>;
    case Operation::power:
      return Integers::powers;
    default:
      return nullptr;
  }
}

template <class T>
ElementLoop number_loop(Operation operation) {
  switch (operation) {
    LAMINA_CASE(Numbers<T>, add);
    LAMINA_CASE(Numbers<T>, subtract);
    LAMINA_CASE(Numbers<T>, multiply);
    LAMINA_CASE(Numbers<T>, minimum);
    LAMINA_CASE(Numbers<T>, maximum);
    LAMINA_CASE(Numbers<T>, negate);
    LAMINA_CASE(Numbers<T>, sign);
    LAMINA_CASE(Numbers<T>, relu);
    LAMINA_CASE(Numbers<T>, less);
    LAMINA_CASE(Numbers<T>, less_or_equal);
    LAMINA_CASE(Numbers<T>, equal);
    default:
      if constexpr (std::is_integral_v<T>) {
        return integer_loop<T>(operation);
      } else {
        return real_loop<T>(operation);
      }
  }
}

ElementLoop truth_loop(Operation operation) {
  switch (operation) {
    LAMINA_CASE(Truths, both);
    LAMINA_CASE(Truths, either);
    LAMINA_CASE(Truths, one_only);
    LAMINA_CASE(Truths, invert);
    default:
      return nullptr;
  }
}

#undef LAMINA_CASE

ElementLoop find_loop(Operation operation, DType dtype) {
  if (operation == Operation::choose) {
    const std::size_t size = size_of(dtype);
    return size == 1   ? kLoop<choose<uint8_t>>
           : size == 2 ? kLoop<choose<uint16_t>>
           : size == 4 ? kLoop<choose<uint32_t>>
                       : kLoop<choose<uint64_t>>;
  }
  switch (dtype) {
    case DType::float32:
      return number_loop<float>(operation);
    case DType::float64:
      return number_loop<double>(operation);
    case DType::int32:
      return number_loop<int32_t>(operation);
    case DType::int64:
      return number_loop<int64_t>(operation);
    case DType::boolean:
      return truth_loop(operation);
    default:
      return nullptr;
  }
}

template <class T>
class Ranker {
 public:
  static void keys(const void* values, int64_t count, Ranking ranking, int64_t* to) {
    const Ranker ranker(values, ranking);
    for_each_element<kGroup>(count, [=](int64_t i) LAMINA_LAMBDA { to[i] = ranker.key(i); });
  }

  static int64_t highest_key(const void* values, int64_t count, Ranking ranking) {
    const Ranker ranker(values, ranking);
    Key highest = std::numeric_limits<Key>::min();
    for_each_element<kGroup>(count, [&](int64_t i) LAMINA_LAMBDA {
      const Key key = ranker.key(i);
      highest = key > highest ? key : highest;
    });
    return highest;
  }

  static void improve(const void* values, int64_t count, Ranking ranking, int64_t index,
                      int64_t* best, int64_t* indices) {
    const Ranker ranker(values, ranking);
    for_each_element<kGroup>(count, [=](int64_t i) LAMINA_LAMBDA {
      const int64_t key = ranker.key(i);
      const int64_t wins = key > best[i] ? -1 : 0;
      indices[i] ^= (indices[i] ^ index) & wins;
      best[i] ^= (best[i] ^ key) & wins;
    });
  }

 private:
  using Key = hwy::MakeSigned<T>;
  static constexpr int64_t kGroup = kElementsPerVector<T>;
  static constexpr Key kTop = std::numeric_limits<Key>::max();

  HWY_INLINE Ranker(const void* values, Ranking ranking)
      : values_(static_cast<const T*>(values)),
        flip_(ranking.largest_first ? 0 : -1),
        nan_key_(ranking.largest_first || ranking.nan_wins ? kTop : ~kTop) {}

  HWY_INLINE Key key(int64_t i) const {
    const auto bits = std::bit_cast<Key>(values_[i]);
    if constexpr (std::is_floating_point_v<T>) {
      // Magnitudes are ordered as their bits are, and NaN lies above infinity.
      const Key magnitude = bits & kTop;
      const Key sign = bits < 0 ? -1 : 0;
      const Key ordered = ((magnitude ^ sign) - sign) ^ flip_;
      const Key is_nan = magnitude > std::bit_cast<Key>(RealNumbers<T>::kHighest) ? -1 : 0;
      return ordered ^ ((ordered ^ nan_key_) & is_nan);
    }
    return bits ^ flip_;
  }

  const T* values_;
  Key flip_;
  Key nan_key_;
};

template <class T>
constexpr RankingKernels kRankers{Ranker<T>::keys, Ranker<T>::highest_key, Ranker<T>::improve};

RankingKernels find_rankers(DType dtype) {
  return dtype == DType::float32   ? kRankers<float>
         : dtype == DType::float64 ? kRankers<double>
         : dtype == DType::int32   ? kRankers<int32_t>
                                   : kRankers<int64_t>;
}

}  // namespace
}  // namespace lamina::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
lamina::cpu::ElementLoop lamina::cpu::loop_for(Isa isa, Operation operation, DType dtype) {
  return LAMINA_FOR_ISA(isa, find_loop)(operation, dtype);
}

lamina::cpu::RankingKernels lamina::cpu::ranking_kernels(Isa isa, DType dtype) {
  return LAMINA_FOR_ISA(isa, find_rankers)(dtype);
}
#endif
