// From real numbers to integers and back.

#include <cstring>

#include "backends/cpu/kernels/quantized.h"
#include "backends/cpu/kernels/targets.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "backends/cpu/kernels/quantized_conversion.cpp"
#include <hwy/foreach_target.h>

#include "backends/cpu/kernels/dot-inl.h"

HWY_BEFORE_NAMESPACE();
namespace lamina::cpu::HWY_NAMESPACE {
namespace {

template <class T>
HWY_INLINE SumVector load_integers(const T* from) {
  if constexpr (sizeof(T) == 4) {
    return hn::LoadU(kSumTag, from);
  } else {
    return hn::PromoteTo(kSumTag, hn::LoadU(hn::Rebind<T, Tag>(), from));
  }
}

/// Stores the low bits of each lane.
template <class T>
HWY_INLINE void store_integers(SumVector value, T* to) {
  using Bits = std::make_unsigned_t<T>;
  const hn::Rebind<Bits, Tag> narrow;
  hn::StoreU(hn::TruncateTo(narrow, hn::BitCast(hn::RebindToUnsigned<Tag>(), value)), narrow,
             reinterpret_cast<Bits*>(to));
}

/// From quotients to the integers of a type, in the low 16 bits of each lane.
class Rounding {
 public:
  HWY_INLINE Rounding(SumVector zero, float lowest, float highest)
      : zero_(zero),
        offset_(hn::Set(kSumTag, static_cast<int32_t>(-lowest))),
        low_(splat(lowest) - hn::ConvertTo(kTag, zero)),
        high_(splat(highest) - hn::ConvertTo(kTag, zero)) {}

  /// As if the quotients were clamped first.
  HWY_INLINE void narrow(float low, float high) {
    const Vector new_low = clamp(splat(low), low_, high_);
    high_ = clamp(splat(high), low_, high_);
    low_ = new_low;
  }

  HWY_INLINE SumVector operator()(Vector quotient) const {
    // This leaves no bit for a fraction, so the addition rounds. A NaN loses to the lower bound.
    constexpr float kNoFraction = 0x1.8p23F;
    return hn::BitCast(kSumTag, hn::Min(hn::Max(quotient, low_), high_) + splat(kNoFraction)) +
           zero_;
  }

#if HWY_TARGET == HWY_AVX3 || HWY_TARGET == HWY_AVX2
  /// The same for four vectors, which become one of bytes.
  HWY_INLINE auto to_bytes(const Vector (&quotients)[4]) const {
    const auto repeated = [](SumVector byte)
                              LAMINA_LAMBDA { return byte * hn::Set(kSumTag, 0x01010101); };
    const SumVector zeros = (zero_ + offset_) * hn::Set(kSumTag, 0x10001);
    const SumVector least =
        repeated(SumVector{LAMINA_X86(cvtps_epi32)(low_.raw)} + zero_ + offset_);
    // A NaN, and all that is far too low, becomes the lowest integer. From there on all saturates.
    const auto words = [&](Vector a, Vector b) LAMINA_LAMBDA {
      const auto whole = LAMINA_X86(packs_epi32)(LAMINA_X86(cvtps_epi32)(hn::Min(high_, a).raw),
                                                 LAMINA_X86(cvtps_epi32)(hn::Min(high_, b).raw));
      return LAMINA_X86(adds_epi16)(whole, zeros.raw);
    };
    const auto without_sign = LAMINA_X86(packus_epi16)(words(quotients[0], quotients[1]),
                                                       words(quotients[2], quotients[3]));
    const SumVector bytes =
        hn::Xor(SumVector{LAMINA_X86(max_epu8)(without_sign, least.raw)}, repeated(offset_));
    // Packing works on each 128 bits by themselves.
    HWY_ALIGN static constexpr auto kOrder = [] {
      std::array<int32_t, kLanes> order{};
      for (int lane = 0; lane < kLanes; ++lane) {
        order[lane] = lane % (kLanes / 4) * 4 + lane / (kLanes / 4);
      }
      return order;
    }();
    return hn::BitCast(hn::Repartition<uint8_t, Tag>(),
                       hn::TableLookupLanes(bytes, hn::SetTableIndices(kSumTag, kOrder.data())));
  }
#endif

  /// Stores the first two vectors as bytes in one place, and the others in another.
  HWY_INLINE void store_bytes(const Vector (&quotients)[4], uint8_t* first, uint8_t* second) const {
#if HWY_TARGET == HWY_AVX3 || HWY_TARGET == HWY_AVX2
    const auto bytes = to_bytes(quotients);
    const hn::Half<hn::DFromV<decltype(bytes)>> half;
    hn::StoreU(hn::LowerHalf(half, bytes), half, first);
    hn::StoreU(hn::UpperHalf(half, bytes), half, second);
#else
    LAMINA_UNROLL
    for (int v = 0; v < 4; ++v) {
      store_integers((*this)(quotients[v]), (v < 2 ? first : second) + v % 2 * kLanes);
    }
#endif
  }

  HWY_INLINE void store_bytes(const Vector (&quotients)[4], uint8_t* to) const {
    store_bytes(quotients, to, to + 2 * kLanes);
  }

 private:
  SumVector zero_;
  /// What makes the type unsigned.
  SumVector offset_;
  Vector low_;
  Vector high_;
};

/// Converts whole vectors from `From` to `To`, one of which is float and the other `T`.
template <class T, class From, class To>
void convert_vectors(const AdjacentValues& conversion) {
  const auto [source, target, count, scales, zero_points, each] = conversion;
  const auto* from = static_cast<const From*>(source);
  auto* to = static_cast<To*>(target);
  const auto* zeros = static_cast<const T*>(zero_points);
  const auto rounding = [](SumVector zero) LAMINA_LAMBDA {
    return Rounding(zero, static_cast<float>(std::numeric_limits<T>::min()),
                    static_cast<float>(std::numeric_limits<T>::max()));
  };
  const auto convert = [&](int64_t at, Vector scale, SumVector zero) LAMINA_LAMBDA {
    if constexpr (std::is_same_v<From, float>) {
      store_integers(rounding(zero)(Whole().load(from + at) / scale), to + at);
    } else {
      Whole().store(hn::ConvertTo(kTag, load_integers(from + at) - zero) * scale, to + at);
    }
  };
  if (each) {
    for (int64_t at = 0; at < count; at += kLanes) {
      convert(at, Whole().load(scales + at),
              zeros != nullptr ? load_integers(zeros + at) : hn::Zero(kSumTag));
    }
    return;
  }
  const Vector scale = splat(*scales);
  const SumVector zero = hn::Set(kSumTag, zeros != nullptr ? *zeros : 0);
  int64_t at = 0;
  if constexpr (sizeof(To) == 1) {
    for (; at + 4 * kLanes <= count; at += 4 * kLanes) {
      Vector quotients[4];
      LAMINA_UNROLL
      for (int v = 0; v < 4; ++v) {
        quotients[v] = Whole().load(from + at + v * kLanes) / scale;
      }
      rounding(zero).store_bytes(quotients, reinterpret_cast<uint8_t*>(to + at));
    }
  }
  for (; at < count; at += kLanes) {
    convert(at, scale, zero);
  }
}

/// The values after the last whole vector go through a copy.
void convert(void (*vectors)(const AdjacentValues&), size_t from_size, size_t to_size,
             size_t zero_size, AdjacentValues conversion) {
  const int64_t left = conversion.count % kLanes;
  const int64_t whole = conversion.count -= left;
  vectors(conversion);
  if (left == 0) {
    return;
  }
  HWY_ALIGN std::byte copies[4][kLanes * sizeof(float)] = {};
  const auto rest = [&](int copy, const void* from, size_t size) {
    return std::memcpy(copies[copy], static_cast<const std::byte*>(from) + whole * size,
                       left * size);
  };
  AdjacentValues last{rest(0, conversion.from, from_size),
                      copies[1],
                      kLanes,
                      conversion.scale,
                      conversion.zero,
                      conversion.each};
  if (last.each) {
    last.scale = static_cast<const float*>(rest(2, last.scale, sizeof(float)));
    last.zero = last.zero != nullptr ? rest(3, last.zero, zero_size) : nullptr;
  }
  vectors(last);
  std::memcpy(static_cast<std::byte*>(conversion.to) + whole * to_size, last.to, left * to_size);
}

template <bool kQuantizes>
void convert_type(DType dtype, const AdjacentValues& conversion) {
  const auto as = [&]<class T>(T) {
    using From = std::conditional_t<kQuantizes, float, T>;
    using To = std::conditional_t<kQuantizes, T, float>;
    convert(convert_vectors<T, From, To>, sizeof(From), sizeof(To), sizeof(T), conversion);
  };
  if (dtype == DType::uint8) {
    as(uint8_t{0});
  } else if (dtype == DType::int8) {
    as(int8_t{0});
  } else if (dtype == DType::uint16) {
    as(uint16_t{0});
  } else if (dtype == DType::int16) {
    as(int16_t{0});
  } else if constexpr (!kQuantizes) {
    as(int32_t{0});
  }
}

std::array<float, 2> range(const float* from, int64_t count) {
  Vector low[2] = {zero(), zero()};
  Vector high[2] = {zero(), zero()};
  auto unordered = hn::FirstN(kTag, 0);
  const auto take = [&](int side, Vector value) LAMINA_LAMBDA {
    low[side] = hn::Min(low[side], value);
    high[side] = hn::Max(high[side], value);
    unordered = hn::Or(unordered, hn::IsNaN(value));
  };
  int64_t at = 0;
  for (; at + 2 * kLanes <= count; at += 2 * kLanes) {
    take(0, Whole().load(from + at));
    take(1, Whole().load(from + at + kLanes));
  }
  for_each_vector(count - at, [&](int64_t offset, auto access)
                                  LAMINA_LAMBDA { take(0, access.load(from + at + offset)); });
  if (!hn::AllFalse(kTag, unordered)) {
    return {std::numeric_limits<float>::quiet_NaN(), std::numeric_limits<float>::quiet_NaN()};
  }
  return {hn::GetLane(hn::MinOfLanes(kTag, hn::Min(low[0], low[1]))),
          hn::GetLane(hn::MaxOfLanes(kTag, hn::Max(high[0], high[1])))};
}

/// What a `Scaling` does to one vector of columns, up to its residual and divided by a number.
class ColumnScales {
 public:
  template <class Access>
  HWY_INLINE ColumnScales(const Scaling& scaling, int64_t column, Access access, float divisor)
      : column_(column) {
    const auto load = [&](const auto* values) LAMINA_LAMBDA {
      return values != nullptr ? access.load(reinterpret_cast<const float*>(values) + column)
                               : zero();
    };
    bias_ = hn::BitCast(kSumTag, load(scaling.bias));
    factor_ = (scaling.each ? load(scaling.w_scale) : splat(*scaling.w_scale)) *
              splat(scaling.x_scale) / splat(divisor);
    shift_ = scaling.finish.bias != nullptr ? load(scaling.finish.bias) / splat(divisor) : zero();
  }

  HWY_INLINE Vector operator()(const int32_t* row) const {
    return hn::MulAdd(hn::ConvertTo(kTag, hn::LoadU(kSumTag, row + column_) + bias_), factor_,
                      shift_);
  }

 private:
  SumVector bias_;
  Vector factor_;
  Vector shift_;
  int64_t column_;
};

void scale(const Sums& given, const Scaling& scaling, float* to, int64_t stride) {
  const Sums sums = given;
  const Finish finish = scaling.finish;
  for_each_vector(sums.columns, [&](int64_t column, auto access) LAMINA_LAMBDA {
    const ColumnScales scales(scaling, column, access, 1);
    for (int64_t row = 0; row < sums.rows; ++row) {
      Vector value = scales(sums.data + row * sums.stride);
      if (finish.residual != nullptr) {
        value += access.load(finish.residual + row * finish.residual_stride + column);
      }
      access.store(clamp(value, splat(finish.low), splat(finish.high)), to + row * stride + column);
    }
  });
}

HWY_INLINE Rounding rounding_to(const Quantization& result, float low, float high) {
  const float lowest = result.dtype == DType::int8 ? -128 : 0;
  Rounding rounding(hn::Set(kSumTag, result.zero), lowest, lowest + 255);
  if (low > -kInfinity || high < kInfinity) {
    rounding.narrow(low / result.scale, high / result.scale);
  }
  return rounding;
}

void requantize(const Sums& given, const Scaling& scaling, const Quantization& result, uint8_t* to,
                int64_t stride) {
  const Sums sums = given;
  const Rounding rounding = rounding_to(result, scaling.finish.low, scaling.finish.high);
  int64_t first = 0;
  for (; first + 2 * kLanes <= sums.columns; first += 2 * kLanes) {
    const ColumnScales left(scaling, first, Whole(), result.scale);
    const ColumnScales right(scaling, first + kLanes, Whole(), result.scale);
    for (int64_t row = 0; row < sums.rows; row += 2) {
      const int64_t next = std::min(row + 1, sums.rows - 1);
      const int32_t* upper = sums.data + row * sums.stride;
      const int32_t* lower = sums.data + next * sums.stride;
      rounding.store_bytes({left(upper), right(upper), left(lower), right(lower)},
                           to + row * stride + first, to + next * stride + first);
    }
  }
  for (; first < sums.columns; first += kLanes) {
    const int64_t count = std::min(kLanes, sums.columns - first);
    const ColumnScales scales(scaling, first, Part{count}, result.scale);
    for (int64_t row = 0; row < sums.rows; ++row) {
      const SumVector integers = rounding(scales(sums.data + row * sums.stride));
      if (count == kLanes) {
        store_integers(integers, to + row * stride + first);
      } else {
        uint8_t last[kLanes];
        store_integers(integers, last);
        std::memcpy(to + row * stride + first, last, count);
      }
    }
  }
}

template <class A, class B>
void add_types(const ByteSum& given) {
  const ByteSum sum = given;
  const auto* a = reinterpret_cast<const A*>(sum.from[0]);
  const auto* b = reinterpret_cast<const B*>(sum.from[1]);
  const auto& [of_a, of_b] = sum.operands;
  const float a_factor = of_a.scale / sum.result.scale;
  const float b_factor = of_b.scale / sum.result.scale;
  const Vector shift =
      splat(static_cast<float>(-1.0 * a_factor * of_a.zero - 1.0 * b_factor * of_b.zero));
  const Rounding rounding = rounding_to(sum.result, sum.low, sum.high);
  for (int64_t at = 0; at < sum.count; at += 4 * kLanes) {
    Vector quotients[4];
    LAMINA_UNROLL
    for (int v = 0; v < 4; ++v) {
      const Vector first = hn::ConvertTo(kTag, load_integers(a + at + v * kLanes));
      const Vector second = hn::ConvertTo(kTag, load_integers(b + at + v * kLanes));
      quotients[v] = hn::MulAdd(second, splat(b_factor), hn::MulAdd(first, splat(a_factor), shift));
    }
    rounding.store_bytes(quotients, sum.to + at);
  }
}

void add(const ByteSum& sum) {
  constexpr std::array kBySigns = {add_types<uint8_t, uint8_t>, add_types<uint8_t, int8_t>,
                                   add_types<int8_t, uint8_t>, add_types<int8_t, int8_t>};
  const auto sign = [&](int operand) { return sum.operands[operand].dtype == DType::int8 ? 1 : 0; };
  const auto add_vectors = kBySigns[2 * sign(0) + sign(1)];
  // It takes four vectors at a time, so the last values go through a copy.
  ByteSum part = sum;
  const int64_t left = sum.count % (4 * kLanes);
  const int64_t whole = part.count -= left;
  add_vectors(part);
  if (left > 0) {
    uint8_t copies[3][4 * kLanes] = {};
    std::memcpy(copies[0], sum.from[0] + whole, left);
    std::memcpy(copies[1], sum.from[1] + whole, left);
    part.from = {copies[0], copies[1]};
    part.to = copies[2];
    part.count = 4 * kLanes;
    add_vectors(part);
    std::memcpy(sum.to + whole, part.to, left);
  }
}

void install(QuantizedKernels& kernels) {
  kernels.scale = scale;
  kernels.requantize = requantize;
  kernels.quantize = convert_type<true>;
  kernels.dequantize = convert_type<false>;
  kernels.add = add;
  kernels.range = range;
}

}  // namespace
}  // namespace lamina::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace lamina::cpu {

void add_quantized_conversions(Isa isa, QuantizedKernels& kernels) {
  LAMINA_FOR_ISA(isa, install)(kernels);
}

const QuantizedKernels& quantized_kernels(Isa isa) {
  static const auto tables = [] {
    std::array<QuantizedKernels, 3> all;
    for (const Isa usable : usable_isas()) {
      add_quantized_products(usable, all[static_cast<int>(usable)]);
      add_quantized_windows(usable, all[static_cast<int>(usable)]);
      add_quantized_conversions(usable, all[static_cast<int>(usable)]);
    }
    return all;
  }();
  return tables[static_cast<int>(isa)];
}

}  // namespace lamina::cpu
#endif
