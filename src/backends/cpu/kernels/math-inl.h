// Transcendental functions that are right for every float, infinities and NaN included, to a few
// units in the last place. Highway includes this once for each target.
#if defined(LAMINA_MATH_INL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef LAMINA_MATH_INL_H
#undef LAMINA_MATH_INL_H
#else
#define LAMINA_MATH_INL_H
#endif

#include <hwy/contrib/math/math-inl.h>

#include <numbers>

#include "backends/cpu/kernels/vector-inl.h"

HWY_BEFORE_NAMESPACE();
namespace lamina::cpu::HWY_NAMESPACE {

/// c0 + c1 x + c2 x^2 + ...
template <class... Rest>
HWY_INLINE Vector polynomial(Vector x, float first, Rest... rest) {
  if constexpr (sizeof...(rest) == 0) {
    return splat(first);
  } else {
    return hn::MulAdd(polynomial(x, rest...), x, splat(first));
  }
}

/// The same as a polynomial in x^2 of pairs of terms. For one more multiplication, each step waits
/// on half as many others, and waiting is what limits a long formula.
template <class... Rest>
HWY_INLINE Vector paired_polynomial(Vector x, float first, float second, Rest... rest) {
  const Vector pair = polynomial(x, first, second);
  if constexpr (sizeof...(rest) == 0) {
    return pair;
  } else if constexpr (sizeof...(rest) == 1) {
    return hn::MulAdd(polynomial(x, rest...), x * x, pair);
  } else {
    return hn::MulAdd(paired_polynomial(x, rest...), x * x, pair);
  }
}

/// The power of two whose exponent field is in the low bits of x.
HWY_INLINE Vector as_exponent_field(Vector x) {
  return hn::BitCast(kTag, hn::ShiftLeft<23>(hn::BitCast(hn::RebindToUnsigned<Tag>(), x)));
}

/// Half the instructions of Highway's, since it gives zero below 2^-125 where that gives denormals.
HWY_INLINE Vector exp(Vector x) {
  // e^x = 2^(n-1) 2 e^r with r = x - n ln 2. The bounds take the exponent field of 2^(n-1) to 0 and
  // to 255, which make the result zero and infinite.
  x = clamp(x, splat(-87.5F), splat(89.4F));
  // Adding 1.5 * 2^23 rounds to an integer, and leaves that field in the low bits.
  const Vector rounder = splat(0x1.8p23F + 126);
  const Vector rounded = hn::MulAdd(x, splat(std::numbers::log2e_v<float>), rounder);
  const Vector n = rounded - rounder;
  const Vector scale = as_exponent_field(rounded);
  // ln 2 in two parts, of which the first times n is exact.
  const Vector r = hn::MulAdd(n, splat(2.12194440e-4F), hn::MulAdd(n, splat(-0.693359375F), x));
  // A minimax fit over |r| <= ln 2 / 2, with a relative error of 9.2e-8.
  return scale * polynomial(r, 2.F, 2 * 0.999999707F, 2 * 0.499991483F, 2 * 0.166676376F,
                            2 * 0.0418981029F, 2 * 0.00829028464F);
}

/// 2^(x factor), for an exponent in [-127.4, 0]. Where that is denormal it gives zero, if those are
/// flushed. `kRough` is enough for bfloat16.
template <bool kRough = false>
HWY_INLINE Vector small_power_of_two(Vector x, Vector factor) {
#if HWY_TARGET == HWY_AVX3
  const Vector exponent = x * factor;
  const Vector fraction{_mm512_reduce_ps(exponent.raw, _MM_FROUND_TO_NEG_INF | _MM_FROUND_NO_EXC)};
  // Minimax fits over [0, 1], with relative errors of 8.6e-5 and 8.2e-8.
  const Vector power = kRough ? polynomial(fraction, 1.F, 0.69511692F, 0.227644402F, 0.077067585F)
                              : polynomial(fraction, 1.F, 0.693151312F, 0.240164444F, 0.055799935F,
                                           0.00901699972F, 0.00186714452F);
  return {_mm512_scalef_ps(power.raw, exponent.raw)};
#else
  // Adding 1.5 * 2^23 rounds to an integer n, and leaves the exponent field of 2^n in the low bits.
  const Vector rounder = splat(0x1.8p23F + 127);
  const Vector rounded = hn::MulAdd(x, factor, rounder);
  const Vector fraction = hn::MulAdd(x, factor, rounder - rounded);
  const Vector scale = as_exponent_field(rounded);
  // A minimax fit over [-0.5, 0.5], with a relative error of 9.2e-8.
  return scale * paired_polynomial(fraction, 1.F, 0.693146978F, 0.24022242F, 0.0555073376F,
                                   0.009671518F, 0.0013264742F);
#endif
}

/// For the weights of a softmax, where x <= 0. The relative error grows with -x, to 4e-6 at -70.
template <bool kRough = false>
HWY_INLINE Vector exp_of_negative(Vector x) {
  // AVX-512's instructions take any exponent.
  return small_power_of_two<kRough>(HWY_TARGET == HWY_AVX3 ? x : at_least(x, splat(-88)),
                                    splat(std::numbers::log2e_v<float>));
}

/// 1 + e^-x, which is one over the sigmoid. The relative error grows with -x: at -70 it is 1e-6, or
/// 4e-6 without a fused multiply-add.
HWY_INLINE Vector over_sigmoid(Vector x) {
  // As in `small_power_of_two`. The bounds take the exponent field to 255 and to 0.
  x = clamp(x, splat(-88.7F), splat(88));
  const Vector factor = splat(-std::numbers::log2e_v<float>);
  const Vector rounder = splat(0x1.8p23F + 127);
  const Vector rounded = hn::MulAdd(x, factor, rounder);
  const Vector fraction = hn::MulAdd(x, factor, rounder - rounded);
  const Vector power = polynomial(fraction, 1.F, 0.693146978F, 0.24022242F, 0.0555073376F,
                                  0.009671518F, 0.0013264742F);
  return hn::MulAdd(as_exponent_field(rounded), power, splat(1));
}

HWY_INLINE Vector expm1(Vector x) {
  const Vector near_zero = hn::Expm1(kTag, clamp(x, splat(-1), splat(1)));
  return hn::IfThenElse(hn::Abs(x) < splat(1), near_zero, exp(x) - splat(1));
}

HWY_INLINE Vector log(Vector x) {
  // The square root has the same special cases but for zero: NaN below it, and infinity.
  const Vector special = hn::IfThenElse(x == zero(), splat(-kInfinity), hn::Sqrt(x));
  return hn::IfThenElse(hn::And(x > zero(), x < splat(kInfinity)), hn::Log(kTag, x), special);
}

HWY_INLINE Vector log1p(Vector x) {
  // The factor makes up for the rounding of 1 + x.
  const Vector sum = x + splat(1);
  const Vector corrected = log(sum) * (x / (sum - splat(1)));
  return hn::IfThenElse(hn::Or(sum == splat(1), sum == splat(kInfinity)), x, corrected);
}

HWY_INLINE Vector tanh(Vector x) {
  return hn::IfThenElse(hn::IsNaN(x), x, hn::Tanh(kTag, x));
}

/// 1 - erf(t) for t >= 0, with an error of 3.2e-8 that shrinks along the tail.
HWY_INLINE Vector erfc(Vector t) {
  // A weighted minimax fit of the logarithm up to 9, where the value is below 1e-35.
  const Vector logarithm =
      t * polynomial(t, -1.12838117F, -0.636582416F, -0.103000261F, 0.0197706223F, -7.46214686e-4F,
                     -9.24660865e-4F, 2.94894975e-4F, -3.82663493e-5F, 1.80359087e-6F);
  return hn::IfThenZeroElse(t > splat(9), exp(logarithm));
}

HWY_INLINE Vector erf(Vector x) {
  // A minimax fit over |x| <= 0.75, with a relative error of 7.2e-8.
  const Vector near_zero = x * polynomial(x * x, 1.12837909F, -0.376119295F, 0.112737339F,
                                          -0.0263602018F, 0.00415878076F);
  const Vector far = hn::CopySign(splat(1) - erfc(hn::Abs(x)), x);
  return hn::IfThenElse(hn::Abs(x) < splat(0.75F), near_zero, far);
}

/// log2 of the normal distribution's tail beyond |x|.
HWY_INLINE Vector log_of_tail(Vector x) {
  // A weighted minimax fit, which leaves the tail within 3.6e-8. At the bound it is -127, which
  // makes the tail zero.
  return polynomial(at_most(hn::Abs(x), splat(11.5883F)), -1.F, -1.15110838F, -0.459170724F,
                    -0.0526378174F, 0.00730468528F, -3.4639613e-4F, -9.07558479e-5F, 1.7836734e-5F,
                    -9.50780636e-7F);
}

/// From x and its `log_of_tail`.
HWY_INLINE Vector gelu(Vector x, Vector logarithm) {
  const Vector tail = small_power_of_two(logarithm, splat(1));
  return x * hn::IfThenElse(x < zero(), tail, splat(1) - tail);
}

}  // namespace lamina::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
