// Applying attention's masks, and finding the keys that they hide. Highway includes this once for
// each target.
#if defined(LAMINA_SCORE_MASKS_INL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef LAMINA_SCORE_MASKS_INL_H
#undef LAMINA_SCORE_MASKS_INL_H
#else
#define LAMINA_SCORE_MASKS_INL_H
#endif

#include "backends/cpu/kernels/strided-inl.h"

HWY_BEFORE_NAMESPACE();
namespace lamina::cpu::HWY_NAMESPACE {

/// Exporters hide a key with minus infinity or the lowest float. One that is pushed down to
/// `kFaint` has no weight beside any whose score is above `kSettled`.
constexpr float kFaint = -1e30F;
constexpr float kSettled = -1e20F;

/// A mask is handled as floats: its addends, or minus infinity where it fills and zero elsewhere.
HWY_INLINE float mask_value(const ScoreMask& mask, int64_t query, int64_t key) {
  if (mask.addends.data != nullptr) {
    return *mask.addends.at(query, key);
  }
  return (*mask.flags.at(query, key) != 0) == mask.fills_where ? -kInfinity : 0;
}

HWY_INLINE bool keys_are_adjacent(const ScoreMask& mask) {
  return (mask.addends.data != nullptr ? mask.addends.column_stride : mask.flags.column_stride) ==
         1;
}

HWY_INLINE bool varies_by_query(const ScoreMask& mask) {
  return (mask.addends.data != nullptr ? mask.addends.row_stride : mask.flags.row_stride) != 0;
}

/// For a whole vector of adjacent keys.
HWY_INLINE Vector mask_values(const ScoreMask& mask, int64_t query, int64_t key) {
  if (mask.addends.data != nullptr) {
    return Whole().load(mask.addends.at(query, key));
  }
  const hn::RebindToSigned<Tag> integers;
  const auto flags =
      hn::PromoteTo(integers, hn::LoadU(hn::Rebind<uint8_t, Tag>(), mask.flags.at(query, key)));
  return hn::IfThenElse(hn::RebindMask(kTag, flags == hn::Zero(integers)),
                        splat(mask.fills_where ? 0 : -kInfinity),
                        splat(mask.fills_where ? -kInfinity : 0));
}

inline HWY_NOINLINE void read_mask_row(ScoreMask mask, int64_t query, int64_t first, int64_t count,
                                       float* to) {
  int64_t key = 0;
  for (; keys_are_adjacent(mask) && key + kLanes <= count; key += kLanes) {
    Whole().store(mask_values(mask, query, first + key), to + key);
  }
  for (; key < count; ++key) {
    to[key] = mask_value(mask, query, first + key);
  }
}

/// Changes `count` scores, in whole vectors, by as many values of the mask.
inline HWY_NOINLINE void apply_mask(const ScoreMask& mask, const float* values, int64_t count,
                                    float* scores) {
  const Vector fill = splat(mask.addends.data != nullptr ? -kInfinity : mask.fill);
  for (int64_t index = 0; index < count; index += kLanes) {
    const Vector value = Whole().load(values + index);
    const Vector sum = Whole().load(scores + index) + value;
    Whole().store(hn::IfThenElse(value == splat(-kInfinity), fill, sum), scores + index);
  }
}

/// Where the last run of keys in [first, end) starts that the masks make faint for all of some
/// queries. Most of a causal mask and all padding lie there.
inline HWY_NOINLINE int64_t first_faint_key(std::span<const ScoreMask> masks, int64_t first_query,
                                            int64_t queries, int64_t first, int64_t end) {
  for (size_t index = masks.size(); index-- > 0;) {
    const ScoreMask mask = masks[index];
    if (mask.addends.data == nullptr && !(mask.fill <= kFaint)) {
      break;  // It may bring back what an earlier one hid.
    }
    int64_t bright_end = first;
    for (int64_t row = varies_by_query(mask) ? queries : 1; row-- > 0;) {
      const int64_t query = first_query + row;
      int64_t key = end;
      while (keys_are_adjacent(mask) && key - kLanes >= bright_end &&
             hn::AllTrue(kTag, mask_values(mask, query, key - kLanes) <= splat(kFaint))) {
        key -= kLanes;
      }
      while (key > bright_end && mask_value(mask, query, key - 1) <= kFaint) {
        --key;
      }
      bright_end = key;
    }
    end = bright_end;
  }
  return end;
}

}  // namespace lamina::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
