// Vectors of floats, whole and partial. Highway includes this once for each target.
#if defined(LAMINA_VECTOR_INL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef LAMINA_VECTOR_INL_H
#undef LAMINA_VECTOR_INL_H
#else
#define LAMINA_VECTOR_INL_H
#endif

#include <hwy/highway.h>

#include <algorithm>

HWY_BEFORE_NAMESPACE();
namespace lamina::cpu::HWY_NAMESPACE {

namespace hn = hwy::HWY_NAMESPACE;

using Tag = hn::ScalableTag<float>;
using Vector = hn::Vec<Tag>;
constexpr Tag kTag;
constexpr int64_t kLanes = hn::MaxLanes(kTag);
constexpr int kRegisters = HWY_TARGET == HWY_AVX3 || HWY_TARGET == HWY_NEON ? 32 : 16;
constexpr int64_t kLineFloats = 16;
constexpr float kInfinity = std::numeric_limits<float>::infinity();

HWY_INLINE Vector splat(float value) {
  return hn::Set(kTag, value);
}

HWY_INLINE Vector zero() {
  return hn::Zero(kTag);
}

/// Access to a whole vector.
struct Whole {
  HWY_INLINE Vector load(const float* from) const { return hn::LoadU(kTag, from); }
  HWY_INLINE void store(Vector value, float* to) const { hn::StoreU(value, kTag, to); }
};

/// Access to the first `count` lanes and to no memory beyond them. The others load as zero.
struct Part {
#if HWY_TARGET == HWY_AVX3 || HWY_TARGET == HWY_AVX2
  HWY_INLINE Vector load(const float* from) const {
    return hn::MaskedLoad(hn::FirstN(kTag, count), kTag, from);
  }
  HWY_INLINE void store(Vector value, float* to) const {
    hn::BlendedStore(value, hn::FirstN(kTag, count), kTag, to);
  }
#else
  HWY_INLINE Vector load(const float* from) const {
    HWY_ALIGN float lanes[kLanes] = {};
    LAMINA_UNROLL
    for (int lane = 0; lane < kLanes; ++lane) {
      lanes[lane] = lane < count ? from[lane] : 0;
    }
    return hn::Load(kTag, lanes);
  }
  HWY_INLINE void store(Vector value, float* to) const {
    HWY_ALIGN float lanes[kLanes];
    hn::Store(value, kTag, lanes);
    LAMINA_UNROLL
    for (int lane = 0; lane < kLanes; ++lane) {
      if (lane < count) {
        to[lane] = lanes[lane];
      }
    }
  }
#endif

  int64_t count;
};

/// Calls `visit(offset, access)` for each vector of `count` values.
template <class Visitor>
HWY_INLINE void for_each_vector(int64_t count, const Visitor& visit) {
  int64_t offset = 0;
  for (; offset + kLanes <= count; offset += kLanes) {
    visit(offset, Whole());
  }
  if (offset < count) {
    visit(offset, Part{count - offset});
  }
}

// These two keep a NaN in `value`. Of two unordered operands, x86 gives the second.
HWY_INLINE Vector at_least(Vector value, Vector low) {
  return HWY_ARCH_X86 ? hn::Max(low, value) : hn::IfThenElse(value < low, low, value);
}

HWY_INLINE Vector at_most(Vector value, Vector high) {
  return HWY_ARCH_X86 ? hn::Min(high, value) : hn::IfThenElse(value > high, high, value);
}

HWY_INLINE Vector clamp(Vector value, Vector low, Vector high) {
  return at_most(at_least(value, low), high);
}

// These two keep a NaN in either operand: a mask of all ones is a NaN too.
HWY_INLINE Vector maximum(Vector a, Vector b) {
  return hn::Or(at_least(a, b), hn::VecFromMask(kTag, hn::IsNaN(b)));
}

HWY_INLINE Vector minimum(Vector a, Vector b) {
  return hn::Or(at_most(a, b), hn::VecFromMask(kTag, hn::IsNaN(b)));
}

/// Applies a `Finish` to one vector of columns, row after row.
template <class Access>
class ColumnFinish {
 public:
  HWY_INLINE ColumnFinish(const Finish& finish, int64_t column, Access access)
      : bias_(finish.bias != nullptr ? access.load(finish.bias + column) : zero()),
        low_(splat(finish.low)),
        high_(splat(finish.high)),
        residual_(finish.residual != nullptr ? finish.residual + column : nullptr),
        residual_stride_(finish.residual_stride),
        access_(access) {}

  HWY_INLINE Vector operator()(Vector sum, int64_t row) const {
    sum += bias_;
    if (residual_ != nullptr) {
      sum += access_.load(residual_ + row * residual_stride_);
    }
    return clamp(sum, low_, high_);
  }

 private:
  Vector bias_;
  Vector low_;
  Vector high_;
  const float* residual_;
  int64_t residual_stride_;
  Access access_;
};

}  // namespace lamina::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
