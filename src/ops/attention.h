// The standard's scaled dot-product attention.
#pragma once

#include <array>
#include <optional>

#include "graph/graph.h"
#include "ops/operator.h"

namespace lamina {

/// Q, K and V are [batch, heads, tokens, depth], or [batch, tokens, heads * depth]. A key that is
/// hidden from a query takes no part in its result, and a query that sees no key gives zeros.
class Attention final : public Operator {
 public:
  enum Input : std::uint8_t { kQuery, kKey, kValue, kMask, kPastKey, kPastValue, kKeyCounts };
  enum Output : std::uint8_t { kResult, kPresentKey, kPresentValue, kScores };

  /// After which stage the scores are given out.
  enum class Stage : std::uint8_t { product, capped, masked, softmax };

  /// Farther than any key is from any query.
  static constexpr int64_t kUnbounded = 4 * kMaxElements;

  struct Dimensions {
    int64_t batch;
    int64_t heads;
    int64_t key_heads;
    int64_t queries;
    int64_t past;
    /// The past ones included.
    int64_t keys;
    int64_t depth;
    int64_t value_depth;
  };

  explicit Attention(const Node& node);

  /// Checks the shapes of Q, K, V and the past.
  Dimensions dimensions(const Arguments& inputs) const;
  double scale_for(int64_t depth) const;

  /// Throws `InvalidInput` unless each count of real keys is one that the cache can hold.
  static void check_key_counts(Sizes counts, int64_t keys);

  std::vector<TensorType> infer(const Arguments& inputs) const override;
  void run(const Arguments& inputs, const Arguments& outputs) const override;
  double flops(const Arguments& inputs, const Arguments& outputs) const override;

  /// How many keys before and after its own position a query sees. A causal one sees none after.
  int64_t reach_back = kUnbounded;
  int64_t reach_ahead = kUnbounded;
  /// If positive, a score s becomes softcap tanh(s / softcap).
  float softcap = 0;
  Stage shown_stage = Stage::product;

 private:
  std::optional<float> scale_;
  /// Zero if not stated.
  int64_t heads_ = 0;
  int64_t key_heads_ = 0;
  std::size_t outputs_ = 1;
};

/// Turns pairs of each head's values by angles that follow from the token's position. Inputs: data
/// in either of attention's forms, cosines, sines, positions (optional).
class RotaryEmbedding final : public Operator {
 public:
  struct Dimensions {
    int64_t batch;
    int64_t heads;
    int64_t tokens;
    int64_t depth;
    /// The first 2 * pairs values of a head turn, and the rest stay.
    int64_t pairs;
  };

  explicit RotaryEmbedding(const Node& node);

  Dimensions dimensions(const Arguments& inputs) const;

  /// Throws `InvalidInput` unless each position is a row of the tables.
  static void check_positions(Sizes positions, int64_t rows);

  std::vector<TensorType> infer(const Arguments& inputs) const override;
  void run(const Arguments& inputs, const Arguments& outputs) const override;
  double flops(const Arguments& inputs, const Arguments& outputs) const override;

  /// Whether a pair is two neighbours, or one value of each half.
  bool interleaved = false;

 private:
  int64_t heads_ = 0;
  int64_t turned_ = 0;
};

/// The strides of [batch, heads, tokens, depth] in a tensor of either of attention's forms.
Strides head_strides(Sizes strides, int64_t depth);

/// The shape [batch, heads, tokens, depth] of a tensor of either form. `heads` is the value of the
/// named attribute, or zero if there is none.
std::array<int64_t, 4> head_shape(const Fact& fact, int64_t heads, std::string_view attribute);

}  // namespace lamina
