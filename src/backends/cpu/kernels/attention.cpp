// Attention without the matrix of scores.
//
// The lanes of a vector are queries. So both products read the keys and values one number at a
// time, wherever they lie, and softmax needs no sums across lanes. A strip of queries meets the
// keys a block at a time, and rescales its sums whenever its largest score grows. Queries too few
// to fill a vector go one by one instead, with lanes along the depth.

#include "backends/cpu/kernels/targets.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "backends/cpu/kernels/attention.cpp"
#include <hwy/foreach_target.h>

#include <utility>

#include "backends/cpu/kernels/attention_bfloat16-inl.h"
#include "backends/cpu/kernels/math-inl.h"
#include "backends/cpu/kernels/score_masks-inl.h"

HWY_BEFORE_NAMESPACE();
namespace lamina::cpu::HWY_NAMESPACE {
namespace {

constexpr int64_t kStripQueries = kStripVectors * kLanes;

/// A strip's scores for this many keys stay in the first-level cache.
constexpr int64_t kBlockKeys = 96;

/// Up to this many, queries are quicker one by one than in a vector that they do not fill.
constexpr int64_t kLoneQueries = kLanes / 4;

/// An odd number of cache lines, so that rows do not compete for the same sets.
int64_t spread_stride(int64_t floats) {
  return (divide_up(floats, kLineFloats) | 1) * kLineFloats;
}

HWY_NOINLINE void scale_all(float* values, int64_t count, float factor) {
  for (int64_t index = 0; index < count; index += kLanes) {
    Whole().store(Whole().load(values + index) * splat(factor), values + index);
  }
}

HWY_NOINLINE void cap_scores(float* scores, int64_t count, float cap) {
  for (int64_t index = 0; cap > 0 && index < count; index += kLanes) {
    Whole().store(splat(cap) * tanh(Whole().load(scores + index) / splat(cap)), scores + index);
  }
}

/// What scores are measured from. With no finite score yet, every weight is zero.
HWY_INLINE Vector origin_of(Vector top) {
  return hn::IfThenZeroElse(top == splat(-kInfinity), top);
}

HWY_INLINE Vector divide_by_weights(Vector sum, Vector weights, ZeroRows zero_rows) {
  const Vector quotient = sum * (splat(1) / weights);
  if (zero_rows == ZeroRows::undefined) {
    return hn::IfThenElseZero(weights > zero(), quotient);
  }
  return zero_rows == ZeroRows::hidden ? hn::IfThenZeroElse(weights == zero(), quotient) : quotient;
}

/// The keys that some queries see: [first, end), of which those from `faint` on count only for a
/// query that has nothing better.
struct Sight {
  Sight() = default;
  Sight(const AttentionHead& head, int64_t query, int64_t count)
      : first(std::clamp<int64_t>(head.first_seen + query, 0, head.key_count)),
        end(std::clamp(head.last_seen + query + count, first, head.key_count)),
        faint(first_faint_key(head.masks, query, count, first, end)) {}

  int64_t first = 0;
  int64_t end = 0;
  int64_t faint = 0;
};

class LoneQuery {
 public:
  static int64_t scratch_floats(const AttentionHead& head) {
    return padded(head.depth) + padded(head.output.columns) + 2 * padded(head.key_count);
  }

  LoneQuery(const AttentionHead& head, int64_t query, float* scratch)
      : head_(head),
        query_(query),
        scaled_(scratch),
        sums_(scaled_ + padded(head.depth)),
        scores_(sums_ + padded(head.output.columns)),
        mask_(scores_ + padded(head.key_count)) {}

  void run() const {
    for (int64_t d = 0; d < head_.depth; ++d) {
      scaled_[d] = *head_.queries.at(query_, d) * head_.scale;
    }
    const Sight sight(head_, query_, 1);
    int64_t count = sight.faint - sight.first;
    float top = score(sight.first, count);
    if (!(top > kSettled) && sight.faint < sight.end) {
      count = sight.end - sight.first;
      top = score(sight.first, count);
    }
    const Vector origin = origin_of(splat(top));
    Vector weights = zero();
    for (int64_t key = 0; key < count; key += kLanes) {
      const Vector weight = exp_of_negative(Whole().load(scores_ + key) - origin);
      Whole().store(weight, scores_ + key);
      weights += weight;
    }
    weights = hn::SumOfLanes(kTag, weights);
    const Floats values = head_.values.from(sight.first, 0);
    multiply_vector({values.data, values.column_stride, values.row_stride}, head_.output.columns,
                    count, scores_, sums_);
    float* output = head_.output.data + query_ * head_.output.stride;
    for_each_vector(head_.output.columns, [&](int64_t column, auto access) LAMINA_LAMBDA {
      access.store(divide_by_weights(access.load(sums_ + column), weights, head_.zero_rows),
                   output + column);
    });
  }

 private:
  static int64_t padded(int64_t count) { return round_up(count, kLineFloats) + kLineFloats; }

  /// Gives the largest, and fills the last vector up with hidden ones.
  float score(int64_t first, int64_t count) const {
    multiply_vector(head_.keys.from(first, 0), count, head_.depth, scaled_, scores_);
    Whole().store(zero(), scores_ + count);
    cap_scores(scores_, count, head_.softcap);
    for (const ScoreMask& mask : head_.masks) {
      read_mask_row(mask, query_, first, count, mask_);
      Whole().store(zero(), mask_ + count);
      apply_mask(mask, mask_, count, scores_);
    }
    Whole().store(splat(-kInfinity), scores_ + count);
    Vector top = splat(-kInfinity);
    for (int64_t key = 0; key < count; key += kLanes) {
      top = hn::Max(top, Whole().load(scores_ + key));
    }
    return hn::GetLane(hn::MaxOfLanes(kTag, top));
  }

  const AttentionHead& head_;
  int64_t query_;
  float* scaled_;
  float* sums_;
  float* scores_;
  float* mask_;
};

/// Each of its arrays has rows of `width`, with a column for each query.
struct QueryStrip {
  int64_t first;
  int64_t count;
  int64_t width;
  Sight sight;
  /// A row for each element of a query, and of a value.
  float* queries;
  float* sums;
  /// One row each: the largest score so far, and the sum of the weights as measured from it.
  float* tops;
  float* weights;
};

template <bool kInBfloat16>
class StripAttention {
 public:
  static int64_t scratch_floats(const AttentionHead& head) {
    const int64_t columns = head.output.columns;
    const int64_t plain =
        3 * kBlockFloats + kBlockKeys * (spread_stride(head.depth) + spread_stride(columns)) +
        round_up(head.output.rows, kWidthUnit) * (head.depth + sum_rows(head) + 2);
    if (!kInBfloat16) {
      return plain;
    }
    return plain + StagedMatrix::floats(kBlockKeys, head.depth) +
           StagedMatrix::floats(columns, kBlockKeys) +
           StagedMatrix::paired_floats(kBlockKeys, kStripQueries) +
           divide_up(head.output.rows, kStripQueries) *
               StagedMatrix::paired_floats(head.depth, kStripQueries);
  }

  StripAttention(const AttentionHead& head, float* scratch)
      : head_(head),
        scores_(scratch),
        mask_(scores_ + kBlockFloats),
        mask_rows_(mask_ + kBlockFloats),
        key_copy_(mask_rows_ + kBlockFloats),
        value_copy_(key_copy_ + kBlockKeys * spread_stride(head.depth)),
        free_(value_copy_ + kBlockKeys * spread_stride(head.output.columns)) {
    if constexpr (kInBfloat16) {
      const int64_t columns = head.output.columns;
      staged_keys_ = {head.bfloat16, kBlockKeys,
                      take(StagedMatrix::floats(kBlockKeys, head.depth))};
      staged_values_ = {head.bfloat16, columns, take(StagedMatrix::floats(columns, kBlockKeys))};
      paired_weights_ = take(StagedMatrix::paired_floats(kBlockKeys, kStripQueries));
    }
  }

  void run(int64_t queries) {
    std::array<QueryStrip, AttentionHead::kMostQueries / kStripQueries> all;
    const std::span strips = std::span(all).first(divide_up(queries, kStripQueries));
    int64_t query = 0;
    for (QueryStrip& strip : strips) {
      strip = start(query, std::min(kStripQueries, queries - query));
      query += strip.count;
    }
    const int64_t begin = strips.front().sight.first;
    const int64_t end = strips.back().sight.end;
    const int64_t blocks = std::max<int64_t>(divide_up(end - begin, kBlockKeys), 1);
    const int64_t step = round_up(divide_up(end - begin, blocks), kKeyUnit);
    for (block_ = begin; block_ < end; block_ += step) {
      block_keys_ = std::min(step, end - block_);
      keys_ = head_.keys.from(block_, 0);
      values_ = head_.values.from(block_, 0);
      wants_copy_ = kInBfloat16 || strips.size() > 2;
      for (const QueryStrip& strip : strips) {
        const int64_t first = std::max(block_, strip.sight.first);
        const int64_t last = std::min(block_ + block_keys_, strip.sight.end);
        const int64_t faint = std::max(first, std::min(strip.sight.faint, last));
        if (first < faint) {
          meet(strip, first, faint - first);
        }
        if (faint < last && !is_settled(strip)) {
          meet(strip, faint, last - faint);
        }
      }
    }
    for (const QueryStrip& strip : strips) {
      finish(strip);
    }
  }

 private:
  static constexpr int64_t kBlockFloats = kBlockKeys * kStripQueries;
  static constexpr int64_t kWidthUnit = kInBfloat16 ? StagedBlock::kHalf : kLanes;
  static constexpr int64_t kKeyUnit = kInBfloat16 ? StagedBlock::kSide : 6;

  static int64_t sum_rows(const AttentionHead& head) {
    return round_up(head.output.columns, kInBfloat16 ? StagedBlock::kHalf : 1);
  }

  float* take(int64_t floats) { return std::exchange(free_, free_ + floats); }

  QueryStrip start(int64_t first, int64_t count) {
    QueryStrip strip{first, count, round_up(count, kWidthUnit), Sight(head_, first, count)};
    strip.queries = take(head_.depth * strip.width);
    strip.sums = take(sum_rows(head_) * strip.width);
    strip.weights = take(strip.width);
    strip.tops = take(strip.width);
    transpose_into(head_.queries.from(first, 0), count, head_.depth, strip.queries, strip.width,
                   true);
    scale_all(strip.queries, head_.depth * strip.width, head_.scale);
    if constexpr (kInBfloat16) {
      const Strip plain{strip.queries, strip.width, head_.depth, strip.width};
      strip.queries = take(StagedMatrix::paired_floats(head_.depth, strip.width));
      head_.bfloat16->pair_rows(plain, reinterpret_cast<std::byte*>(strip.queries));
    }
    std::fill(strip.sums, strip.tops, 0.F);
    std::fill_n(strip.tops, strip.width, -kInfinity);
    return strip;
  }

  static bool is_settled(const QueryStrip& strip) {
    return std::all_of(strip.tops, strip.tops + strip.count,
                       [](float top) { return top > kSettled; });
  }

  /// A head's rows lie far apart, often at a power of two, and would not stay in cache for long.
  Floats gathered(Floats from, int64_t columns, float* to) const {
    if (from.column_stride != 1) {
      return from;
    }
    const int64_t stride = spread_stride(columns);
    for (int64_t row = 0; row < block_keys_; ++row) {
      for_each_vector(columns, [&](int64_t column, auto access) LAMINA_LAMBDA {
        Whole().store(access.load(from.at(row, 0) + column), to + row * stride + column);
      });
    }
    return {to, stride, 1};
  }

  void copy_block() {
    if constexpr (kInBfloat16) {
      staged_keys_.stage(keys_, block_keys_, head_.depth, key_copy_);
      staged_values_.stage({values_.data, values_.column_stride, values_.row_stride},
                           head_.output.columns, block_keys_, value_copy_);
    } else {
      keys_ = gathered(keys_, head_.depth, key_copy_);
      values_ = gathered(values_, head_.output.columns, value_copy_);
    }
  }

  void meet(const QueryStrip& strip, int64_t first, int64_t count) {
    if (std::exchange(wants_copy_, false)) {
      copy_block();
    }
    if constexpr (kInBfloat16) {
      staged_keys_.multiply(first - block_, 0, head_.depth, strip.queries,
                            {scores_, strip.width, count, strip.width}, false);
    } else {
      multiply_panel(
          {keys_.from(first - block_, 0), count, head_.depth, strip.queries, nullptr, scores_},
          strip.width);
    }
    cap_scores(scores_, count * strip.width, head_.softcap);
    for (const ScoreMask& mask : head_.masks) {
      mask_block(mask, strip, first, count);
    }
    hide_unseen(strip, first, count);
    HWY_ALIGN float kept[kStripQueries];
    for (int64_t lane = 0; lane < strip.width; lane += kLanes) {
      Whole().store(weigh(strip, lane, count), kept + lane);
    }
    if constexpr (kInBfloat16) {
      add_staged_values(strip, first - block_, count, kept);
      return;
    }
    const Floats values = values_.from(first - block_, 0);
    multiply_panel({{values.data, values.column_stride, values.row_stride},
                    head_.output.columns,
                    count,
                    scores_,
                    kept,
                    strip.sums},
                   strip.width);
  }

  void add_staged_values(const QueryStrip& strip, int64_t first, int64_t count,
                         const float* kept) const {
    const int64_t width = strip.width;
    // The values' steps start at whole multiples of their terms.
    const int64_t skipped = first % kKeyUnit;
    if (skipped > 0) {
      std::copy_backward(scores_, scores_ + count * width, scores_ + (skipped + count) * width);
      std::fill_n(scores_, skipped * width, 0.F);
    }
    head_.bfloat16->pair_rows({scores_, width, skipped + count, width},
                              reinterpret_cast<std::byte*>(paired_weights_));
    const Block sums{strip.sums, width, head_.output.columns, width};
    for (int64_t lane = 0; lane < width; lane += kLanes) {
      const Vector factor = Whole().load(kept + lane);
      if (!hn::AllTrue(kTag, factor == splat(1))) {
        for (float* sum = sums.data + lane; sum < sums.data + sums.rows * width; sum += width) {
          Whole().store(Whole().load(sum) * factor, sum);
        }
      }
    }
    staged_values_.multiply(0, first / kKeyUnit, skipped + count, paired_weights_, sums, true);
  }

  void mask_block(const ScoreMask& mask, const QueryStrip& strip, int64_t first,
                  int64_t count) const {
    if (!varies_by_query(mask)) {
      read_mask_row(mask, 0, first, count, mask_rows_);
      if (std::all_of(mask_rows_, mask_rows_ + count, [](float value) { return value == 0; })) {
        return;
      }
      for (int64_t key = 0; key < count; ++key) {
        for (int64_t lane = 0; lane < strip.width; lane += kLanes) {
          Whole().store(splat(mask_rows_[key]), mask_ + key * strip.width + lane);
        }
      }
    } else if (mask.addends.data != nullptr) {
      transpose_into(mask.addends.from(strip.first, first), strip.count, count, mask_, strip.width,
                     true);
    } else {
      for (int64_t row = 0; row < strip.count; ++row) {
        read_mask_row(mask, strip.first + row, first, count, mask_rows_ + row * kBlockKeys);
      }
      transpose_into({mask_rows_, kBlockKeys, 1}, strip.count, count, mask_, strip.width, true);
    }
    apply_mask(mask, mask_, count * strip.width, scores_);
  }

  void hide_unseen(const QueryStrip& strip, int64_t first, int64_t count) const {
    // The columns that see key k are those from `lowest` + k to `highest` + k.
    const int64_t lowest = first - head_.last_seen - strip.first;
    const int64_t highest = first - head_.first_seen - strip.first;
    if (lowest + count <= 1 && highest >= strip.count - 1) {
      return;
    }
    const auto below = [](int64_t column) LAMINA_LAMBDA {
      return hn::FirstN(kTag, std::clamp<int64_t>(column, 0, kLanes));
    };
    for (int64_t key = 0; key < count; ++key) {
      for (int64_t lane = 0; lane < strip.width; lane += kLanes) {
        float* scores = scores_ + key * strip.width + lane;
        const auto sees = hn::AndNot(below(lowest + key - lane), below(highest + key + 1 - lane));
        Whole().store(hn::IfThenElse(sees, Whole().load(scores), splat(-kInfinity)), scores);
      }
    }
  }

  /// Turns one vector of queries' scores into weights. Gives the factor for their earlier sums.
  HWY_INLINE Vector weigh(const QueryStrip& strip, int64_t lane, int64_t count) const {
    float* const scores = scores_ + lane;
    const int64_t width = strip.width;
    const Vector old_top = Whole().load(strip.tops + lane);
    Vector top = old_top;
    Vector other_top = Whole().load(scores + (count - 1) * width);
    for (int64_t key = 0; key + 1 < count; key += 2) {
      top = hn::Max(top, Whole().load(scores + key * width));
      other_top = hn::Max(other_top, Whole().load(scores + (key + 1) * width));
    }
    top = hn::Max(top, other_top);
    const Vector origin = origin_of(top);
    Vector weights = zero();
    for (int64_t key = 0; key < count; ++key) {
      const Vector weight =
          exp_of_negative<kInBfloat16>(Whole().load(scores + key * width) - origin);
      Whole().store(weight, scores + key * width);
      weights += weight;
    }
    const Vector kept = exp_of_negative(old_top - origin);
    Whole().store(top, strip.tops + lane);
    Whole().store(hn::MulAdd(Whole().load(strip.weights + lane), kept, weights),
                  strip.weights + lane);
    return kept;
  }

  void finish(const QueryStrip& strip) const {
    const Block output = head_.output;
    const ZeroRows zero_rows = head_.zero_rows;
    const int64_t width = strip.width;
    for (int64_t lane = 0; lane < width; lane += kLanes) {
      const Vector weights = Whole().load(strip.weights + lane);
      float* sums = strip.sums + lane;
      for (int64_t row = 0; row < output.columns; ++row, sums += width) {
        Whole().store(divide_by_weights(Whole().load(sums), weights, zero_rows), sums);
      }
    }
    transpose_into({strip.sums, width, 1}, output.columns, strip.count,
                   output.data + strip.first * output.stride, output.stride, false);
  }

  const AttentionHead& head_;
  /// These two have a row for each key, and the third has one for each query.
  float* scores_;
  float* mask_;
  float* mask_rows_;
  float* key_copy_;
  float* value_copy_;
  float* free_;
  /// The block of keys at hand.
  int64_t block_ = 0;
  int64_t block_keys_ = 0;
  Floats keys_;
  Floats values_;
  bool wants_copy_ = false;
  /// In bfloat16: the keys, the transposed values, and the weights that those are multiplied by.
  StagedMatrix staged_keys_;
  StagedMatrix staged_values_;
  float* paired_weights_ = nullptr;
};

int64_t scratch_floats(const AttentionHead& head) {
  const int64_t in_strips = head.bfloat16 != nullptr ? StripAttention<true>::scratch_floats(head)
                                                     : StripAttention<false>::scratch_floats(head);
  return std::max(LoneQuery::scratch_floats(head), head.output.rows > kLoneQueries ? in_strips : 0);
}

void attend(const AttentionHead& head, float* scratch) {
  const int64_t left_over = head.output.rows % kLanes;
  const int64_t in_strips = head.output.rows - (left_over <= kLoneQueries ? left_over : 0);
  if (in_strips > 0 && head.bfloat16 != nullptr) {
    const StagedScope scope(*head.bfloat16);
    StripAttention<true>(head, scratch).run(in_strips);
  } else if (in_strips > 0) {
    StripAttention<false>(head, scratch).run(in_strips);
  }
  for (int64_t query = in_strips; query < head.output.rows; ++query) {
    LoneQuery(head, query, scratch).run();
  }
}

AttentionKernels attention_table() {
  return {kStripQueries, scratch_floats, attend};
}

}  // namespace
}  // namespace lamina::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
lamina::cpu::AttentionKernels lamina::cpu::attention_kernels(Isa isa) {
  return LAMINA_FOR_ISA(isa, attention_table)();
}
#endif
