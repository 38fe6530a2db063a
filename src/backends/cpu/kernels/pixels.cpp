#include "backends/cpu/kernels/pixels.h"

#include <cstring>

#include "backends/cpu/kernels/targets.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "backends/cpu/kernels/pixels.cpp"
#include <hwy/foreach_target.h>

#include "backends/cpu/kernels/vector-inl.h"

HWY_BEFORE_NAMESPACE();
namespace lamina::cpu::HWY_NAMESPACE {
namespace {

using Planes = PixelKernels::Planes;

constexpr hn::Rebind<int32_t, Tag> kLevelTag;
/// A byte for each lane, and four.
constexpr hn::Rebind<uint8_t, Tag> kByteTag;
constexpr hn::Repartition<uint8_t, Tag> kPixelTag;
using Levels = hn::Vec<decltype(kLevelTag)>;

template <int kBytes, class Access>
HWY_INLINE void split_vector(const uint8_t* pixels, const Planes& to, int64_t at, Access access) {
  const auto store = [&](Levels levels, int plane) LAMINA_LAMBDA {
    access.store(hn::ConvertTo(kTag, levels), to[plane] + at);
  };
  if constexpr (kBytes == 1) {
    store(hn::PromoteTo(kLevelTag, hn::LoadU(kByteTag, pixels)), 0);
  } else if constexpr (kBytes == 3) {
    auto first = hn::Zero(kByteTag);
    auto second = first;
    auto third = first;
    hn::LoadInterleaved3(kByteTag, pixels, first, second, third);
    store(hn::PromoteTo(kLevelTag, first), 0);
    store(hn::PromoteTo(kLevelTag, second), 1);
    store(hn::PromoteTo(kLevelTag, third), 2);
  } else {
    const Levels words = hn::BitCast(kLevelTag, hn::LoadU(kPixelTag, pixels));
    const Levels mask = hn::Set(kLevelTag, 255);
    store(words & mask, 0);
    store(hn::ShiftRight<8>(words) & mask, 1);
    store(hn::ShiftRight<16>(words) & mask, 2);
  }
}

template <int kBytes>
void split_run(const uint8_t* pixels, int64_t count, Planes to) {
  int64_t at = 0;
  for (; at + kLanes <= count; at += kLanes) {
    split_vector<kBytes>(pixels + at * kBytes, to, at, Whole());
  }
  if (at < count) {
    std::array<uint8_t, kLanes * kBytes> rest{};
    std::memcpy(rest.data(), pixels + at * kBytes, (count - at) * kBytes);
    split_vector<kBytes>(rest.data(), to, at, Part{count - at});
  }
}

void split_bytes(const uint8_t* pixels, int bytes, int64_t count, Planes to) {
  (bytes == 1 ? split_run<1> : bytes == 3 ? split_run<3> : split_run<4>)(pixels, count, to);
}

template <int kBytes, class Access>
HWY_INLINE void join_vector(const std::array<ColourRun, 3>& from, int64_t at, Access access,
                            uint8_t* pixels) {
  const auto levels = [&](int plane) LAMINA_LAMBDA {
    const ColourRun& run = from[plane];
    // A product with the reciprocal would round some values to the other level.
    const Vector level = access.load(run.values + at) / splat(run.scale) + splat(run.mean);
    return hn::NearestInt(hn::IfThenElseZero(level > zero(), hn::Min(level, splat(255))));
  };
  if constexpr (kBytes == 1) {
    hn::StoreU(hn::DemoteTo(kByteTag, levels(0)), kByteTag, pixels);
  } else if constexpr (kBytes == 3) {
    hn::StoreInterleaved3(hn::DemoteTo(kByteTag, levels(0)), hn::DemoteTo(kByteTag, levels(1)),
                          hn::DemoteTo(kByteTag, levels(2)), kByteTag, pixels);
  } else {
    const Levels words = levels(0) | hn::ShiftLeft<8>(levels(1)) | hn::ShiftLeft<16>(levels(2)) |
                         hn::Set(kLevelTag, ~0xFFFFFF);
    hn::StoreU(hn::BitCast(kPixelTag, words), kPixelTag, pixels);
  }
}

template <int kBytes>
void join_run(const std::array<ColourRun, 3>& runs, int64_t count, uint8_t* pixels) {
  // A copy stays in registers, whereas a store of bytes might change the caller's.
  const std::array<ColourRun, 3> from = runs;
  int64_t at = 0;
  for (; at + kLanes <= count; at += kLanes) {
    join_vector<kBytes>(from, at, Whole(), pixels + at * kBytes);
  }
  if (at < count) {
    std::array<uint8_t, kLanes * kBytes> rest{};
    join_vector<kBytes>(from, at, Part{count - at}, rest.data());
    std::memcpy(pixels + at * kBytes, rest.data(), (count - at) * kBytes);
  }
}

void join_bytes(const std::array<ColourRun, 3>& from, int bytes, int64_t count, uint8_t* pixels) {
  (bytes == 1 ? join_run<1> : bytes == 3 ? join_run<3> : join_run<4>)(from, count, pixels);
}

void split_floats(const float* pixels, int64_t count, Planes to) {
  int64_t at = 0;
  for (; at + kLanes <= count; at += kLanes) {
    Vector first = zero();
    Vector second = first;
    Vector third = first;
    hn::LoadInterleaved3(kTag, pixels + 3 * at, first, second, third);
    hn::StoreU(first, kTag, to[0] + at);
    hn::StoreU(second, kTag, to[1] + at);
    hn::StoreU(third, kTag, to[2] + at);
  }
  for (; at < count; ++at) {
    for (int plane = 0; plane < 3; ++plane) {
      to[plane][at] = pixels[3 * at + plane];
    }
  }
}

void join_floats(Planes from, int64_t count, float* pixels) {
  int64_t at = 0;
  for (; at + kLanes <= count; at += kLanes) {
    hn::StoreInterleaved3(hn::LoadU(kTag, from[0] + at), hn::LoadU(kTag, from[1] + at),
                          hn::LoadU(kTag, from[2] + at), kTag, pixels + 3 * at);
  }
  for (; at < count; ++at) {
    for (int plane = 0; plane < 3; ++plane) {
      pixels[3 * at + plane] = from[plane][at];
    }
  }
}

void normalize_levels(float* levels, int64_t count, float mean, float scale, const float* noise) {
  for_each_vector(count, [=](int64_t at, auto access) LAMINA_LAMBDA {
    const Vector value = (access.load(levels + at) - splat(mean)) * splat(scale);
    access.store(noise != nullptr ? value + access.load(noise + at) : value, levels + at);
  });
}

PixelKernels list_pixel_kernels() {
  return {split_bytes, join_bytes, split_floats, join_floats, normalize_levels};
}

}  // namespace
}  // namespace lamina::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
lamina::cpu::PixelKernels lamina::cpu::pixel_kernels(Isa isa) {
  return LAMINA_FOR_ISA(isa, list_pixel_kernels)();
}
#endif
