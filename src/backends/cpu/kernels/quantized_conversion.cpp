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

  /// The same for four vectors, which are stored as bytes.
  HWY_INLINE void store_bytes(const Vector (&quotients)[4], uint8_t* to) const {
#if HWY_TARGET == HWY_AVX2
    __m256i whole[4];
    LAMINA_UNROLL
    for (int v = 0; v < 4; ++v) {
      whole[v] = _mm256_cvtps_epi32(hn::Min(hn::Max(quotients[v], low_), high_).raw);
    }
    const __m256i zeros = _mm256_packs_epi32(zero_.raw, zero_.raw);
    const auto low_bytes = [&](__m256i a, __m256i b) LAMINA_LAMBDA {
      return _mm256_and_si256(_mm256_add_epi16(_mm256_packs_epi32(a, b), zeros),
                              _mm256_set1_epi16(0xFF));
    };
    const __m256i bytes =
        _mm256_packus_epi16(low_bytes(whole[0], whole[1]), low_bytes(whole[2], whole[3]));
    _mm256_storeu_si256(
        reinterpret_cast<__m256i*>(to),
        _mm256_permutevar8x32_epi32(bytes, _mm256_setr_epi32(0, 4, 1, 5, 2, 6, 3, 7)));
#else
    LAMINA_UNROLL
    for (int v = 0; v < 4; ++v) {
      store_integers((*this)(quotients[v]), to + v * kLanes);
    }
#endif
  }

 private:
  SumVector zero_;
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

/// What a `Scaling` does to some columns, up to its residual and divided by a number.
class ColumnScales {
 public:
  static constexpr int64_t kMost = 128;

  HWY_INLINE ColumnScales(const Scaling& scaling, int64_t first, int64_t count, float divisor) {
    std::fill_n(biases_ + (count - 1) / kLanes * kLanes, kLanes, 0);
    if (scaling.bias != nullptr) {
      std::copy_n(scaling.bias + first, count, biases_);
    } else {
      std::fill_n(biases_, count, 0);
    }
    const float* shifts = scaling.finish.bias;
    for_each_vector(count, [&](int64_t at, auto access) LAMINA_LAMBDA {
      const Vector w_scale =
          scaling.each ? access.load(scaling.w_scale + first + at) : splat(*scaling.w_scale);
      Whole().store(w_scale * splat(scaling.x_scale) / splat(divisor), factors_ + at);
      Whole().store(shifts != nullptr ? access.load(shifts + first + at) / splat(divisor) : zero(),
                    shifts_ + at);
    });
  }

  HWY_INLINE Vector operator()(const int32_t* row, int64_t at) const {
    const SumVector sum = hn::LoadU(kSumTag, row + at) + hn::Load(kSumTag, biases_ + at);
    return hn::MulAdd(hn::ConvertTo(kTag, sum), hn::Load(kTag, factors_ + at),
                      hn::Load(kTag, shifts_ + at));
  }

 private:
  HWY_ALIGN int32_t biases_[kMost];
  HWY_ALIGN float factors_[kMost];
  HWY_ALIGN float shifts_[kMost];
};

void scale(const Sums& given, const Scaling& scaling, float* to, int64_t stride) {
  const Sums sums = given;
  const Finish finish = scaling.finish;
  for (int64_t first = 0; first < sums.columns; first += ColumnScales::kMost) {
    const int64_t count = std::min(ColumnScales::kMost, sums.columns - first);
    const ColumnScales scales(scaling, first, count, 1);
    for (int64_t row = 0; row < sums.rows; ++row) {
      const float* residual = finish.at(row, first).residual;
      for_each_vector(count, [&](int64_t at, auto access) LAMINA_LAMBDA {
        Vector value = scales(sums.data + row * sums.stride + first, at);
        if (residual != nullptr) {
          value += access.load(residual + at);
        }
        access.store(clamp(value, splat(finish.low), splat(finish.high)),
                     to + row * stride + first + at);
      });
    }
  }
}

void requantize(const Sums& given, const Scaling& scaling, const Quantization& result, uint8_t* to,
                int64_t stride) {
  const Sums sums = given;
  const float lowest = result.dtype == DType::int8 ? -128 : 0;
  Rounding rounding(hn::Set(kSumTag, result.zero), lowest, lowest + 255);
  if (scaling.finish.clamps) {
    rounding.narrow(scaling.finish.low / result.scale, scaling.finish.high / result.scale);
  }
  for (int64_t first = 0; first < sums.columns; first += ColumnScales::kMost) {
    const int64_t count = std::min(ColumnScales::kMost, sums.columns - first);
    const ColumnScales scales(scaling, first, count, result.scale);
    for (int64_t row = 0; row < sums.rows; ++row) {
      const int32_t* from = sums.data + row * sums.stride + first;
      uint8_t* bytes = to + row * stride + first;
      int64_t at = 0;
      for (; at + 4 * kLanes <= count; at += 4 * kLanes) {
        rounding.store_bytes({scales(from, at), scales(from, at + kLanes),
                              scales(from, at + 2 * kLanes), scales(from, at + 3 * kLanes)},
                             bytes + at);
      }
      for (; at + kLanes <= count; at += kLanes) {
        store_integers(rounding(scales(from, at)), bytes + at);
      }
      if (at < count) {
        uint8_t last[kLanes];
        store_integers(rounding(scales(from, at)), last);
        std::memcpy(bytes + at, last, count - at);
      }
    }
  }
}

void install(QuantizedKernels& kernels) {
  kernels.scale = scale;
  kernels.requantize = requantize;
  kernels.quantize = convert_type<true>;
  kernels.dequantize = convert_type<false>;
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
