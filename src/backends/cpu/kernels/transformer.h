// The SIMD kernels for attention and for what is done to each token by itself.
#pragma once

#include <span>

#include "backends/cpu/kernels/kernels.h"

namespace lamina::cpu {

struct StagedKernels;

template <class T>
struct Strided {
  T* at(int64_t row, int64_t column) const {
    return data + row * row_stride + column * column_stride;
  }
  Strided from(int64_t row, int64_t column) const {
    return {at(row, column), row_stride, column_stride};
  }

  T* data = nullptr;
  int64_t row_stride = 0;
  int64_t column_stride = 0;
};

/// A change to the scores, with a row for each query and a column for each key.
struct ScoreMask {
  /// If there are any, these are added.
  Strided<const float> addends;
  /// Otherwise a score becomes `fill` where its flag equals `fills_where`.
  Strided<const uint8_t> flags;
  bool fills_where = false;
  float fill = 0;
};

/// Which of the results that softmax leaves undefined are zero instead of NaN.
enum class ZeroRows : uint8_t { none, hidden, undefined };

/// Some queries of one head. All three inputs have a row for each token, and one of the two strides
/// of the keys and of the values is 1.
struct AttentionHead {
  /// The most queries in one call.
  static constexpr int64_t kMostQueries = 256;
  /// The most `depth` in bfloat16.
  static constexpr int64_t kDeepestStaged = 512;

  Strided<const float> queries;
  Strided<const float> keys;
  Strided<const float> values;
  /// A row for each query, a column for each element of a value.
  Block output;
  int64_t key_count = 0;
  int64_t depth = 0;
  float scale = 1;
  float softcap = 0;
  std::span<const ScoreMask> masks;
  /// Query i sees the keys from `first_seen` + i to `last_seen` + i.
  int64_t first_seen = 0;
  int64_t last_seen = 0;
  ZeroRows zero_rows = ZeroRows::none;
  /// Set if the products are in bfloat16, for which a strip has at least 16 queries.
  const StagedKernels* bfloat16 = nullptr;
};

/// output = (input - mean) / deviation * scale + bias, for each row.
struct RowNormalization {
  Strip input;
  /// Without, the mean counts as zero.
  bool centres = true;
  float epsilon = 0;
  /// Any of these may be null. There is a bias only with a scale.
  const float* scale = nullptr;
  const float* bias = nullptr;
  float* output = nullptr;
  float* means = nullptr;
  float* inverse_deviations = nullptr;
};

/// The heads of one token, which all turn by the same angles.
struct Rotation {
  Strip input;
  const float* cosines = nullptr;
  const float* sines = nullptr;
  int64_t pairs = 0;
  bool interleaved = false;
  float* output = nullptr;
  int64_t output_stride = 0;
};

struct AttentionKernels {
  /// The queries that are worked on together.
  int64_t strip_queries = 0;
  /// The floats of scratch for a head of these sizes, or of fewer queries or keys.
  int64_t (*scratch_floats)(const AttentionHead& head) = nullptr;
  void (*attend)(const AttentionHead& head, float* scratch) = nullptr;
};

struct TokenKernels {
  void (*normalize)(const RowNormalization& rows) = nullptr;
  void (*rotate)(const Rotation& rotation) = nullptr;
};

AttentionKernels attention_kernels(Isa isa);
TokenKernels token_kernels(Isa isa);

}  // namespace lamina::cpu
