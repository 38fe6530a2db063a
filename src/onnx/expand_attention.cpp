// ONNX Runtime's attention operators and its rotary embedding, in terms of the standard's.
#include <algorithm>

#include "onnx/expansion.h"
#include "ops/checks.h"

namespace lamina::onnx {
namespace {

constexpr float kDefaultMaskFilter = -10000;

int64_t head_count(Expansion& op, const std::string& name) {
  return within(name, op.integer(name), 1, kMaxElements);
}

/// The order of axes that moves the heads before the tokens, or back, unless `x` came that way.
ValueId head_order(Expansion& op, ValueId x) {
  return op.edit.from_shapes("order", {x}, [](const Arguments& inputs) {
    return to_list(inputs[0].rank() == 4 ? Shape{0, 1, 2, 3} : Shape{0, 2, 1, 3});
  });
}

/// Gives [batch, heads, tokens, size], from that or from [batch, tokens, heads * size]. Without a
/// count of heads, their size is twice that of a row of the rotary `cache`.
ValueId by_head(Expansion& op, ValueId x, int64_t heads, ValueId cache = kNoValue) {
  const ValueId shape = op.edit.from_shapes("heads", {x, cache}, [heads](const Arguments& inputs) {
    const Shape& sizes = inputs[0].shape;
    if (sizes.size() == 4) {
      return to_list(sizes);
    }
    if (sizes.size() == 5) {
      fail<Unsupported>("{} packs keys and values together, which Lamina does not support",
                        inputs[0].label());
    }
    expect_rank(inputs[0], 3);
    int64_t count = heads;
    if (count == 0) {
      expect_rank(inputs[1], 2);
      count = sizes[2] / std::max<int64_t>(2 * inputs[1].shape[1], 1);
    }
    if (count == 0 || sizes[2] % count != 0) {
      fail<InvalidInput>("{} does not divide into {} heads", inputs[0].label(), count);
    }
    return to_list({sizes[0], sizes[1], count, sizes[2] / count});
  });
  return op.edit.permute(op.edit.reshape(x, shape), head_order(op, x));
}

ValueId by_token(Expansion& op, ValueId x) {
  const ValueId shape = op.edit.from_shapes("tokens", {x}, [](const Arguments& inputs) {
    const Shape& sizes = inputs[0].shape;
    return to_list({sizes[0], sizes[2], sizes[1] * sizes[3]});
  });
  return op.edit.reshape(op("Transpose", {x}, {{"perm", Shape{0, 2, 1, 3}}}), shape);
}

/// The operands of the standard's Attention, all of four axes. The last three are optional.
struct AttentionOperands {
  ValueId query;
  ValueId key;
  ValueId value;
  ValueId bias = kNoValue;
  ValueId past_key = kNoValue;
  ValueId past_value = kNoValue;
};

struct TokenCounts {
  /// From the query, the key and the past key, if any.
  explicit TokenCounts(const Arguments& inputs)
      : batch(inputs[0].shape[0]), queries(inputs[0].shape[2]), keys(inputs[1].shape[2]) {
    if (inputs.has(2)) {
      expect_rank(inputs[2], 4);
      keys += inputs[2].shape[2];
    }
  }

  int64_t batch;
  int64_t queries;
  int64_t keys;
};

/// A mask is a count of keys for each batch entry, or flags for keys or for pairs of query and key.
Tensor mask_shape(const Arguments& inputs) {
  const TokenCounts count(inputs);
  const Fact& mask = inputs[3];
  expect_type(mask, DType::int32);
  if (mask.shape == Shape{count.batch}) {
    return to_list({count.batch, 1, 1, 1});
  }
  if (mask.rank() == 1 || mask.rank() == 4) {
    fail<Unsupported>(
        "Lamina takes a mask of [batch], [batch, keys] or [batch, queries, keys], not {}",
        mask.label());
  }
  if (mask.rank() == 2) {
    expect_broadcasts_into(mask, Shape{count.batch, count.keys});
    return to_list({mask.shape[0], 1, 1, mask.shape[1]});
  }
  expect_rank(mask, 3);
  expect_broadcasts_into(mask, Shape{count.batch, count.queries, count.keys});
  return to_list({mask.shape[0], 1, mask.shape[1], mask.shape[2]});
}

/// A key is attended where the mask is above this: its position for a count, and zero for a flag.
Tensor mask_thresholds(const Arguments& inputs) {
  const int64_t keys = TokenCounts(inputs).keys;
  return inputs[3].rank() == 1 ? counting(DType::int32, {keys})
                               : make_tensor({keys}, std::vector<int32_t>(keys));
}

/// A key that is masked is not excluded, but loses a finite amount from its score. That decides
/// what a query attends if all its keys are masked.
ValueId mask_penalties(Expansion& op, const AttentionOperands& x, ValueId mask, float filter) {
  const std::vector<ValueId> sizes{x.query, x.key, x.past_key, mask};
  const ValueId rows = op.edit.reshape(mask, op.edit.from_shapes("mask", sizes, mask_shape));
  const ValueId thresholds = op.edit.from_shapes("thresholds", sizes, mask_thresholds);
  return op("Where", {op("Greater", {rows, thresholds}), op.edit.scalar_like(x.query, "kept", 0),
                      op.edit.scalar_like(x.query, "filter", filter)});
}

/// A scale of zero stands for the default.
Attributes with_scale(Expansion& op, Attributes attributes) {
  if (const float scale = op.real("scale", 0); scale != 0) {
    attributes.set("scale", scale);
  }
  return attributes;
}

/// What Attention, QAttention and MultiHeadAttention share. Gives the result, the present key and
/// the present value.
Results attend(Expansion& op, const AttentionOperands& x, ValueId mask) {
  const float filter = op.real("mask_filter_value", kDefaultMaskFilter);
  const ValueId bias =
      mask == kNoValue ? x.bias : op.plus(mask_penalties(op, x, mask, filter), x.bias);
  Results results =
      op.edit.before(3, "Attention", {x.query, x.key, x.value, bias, x.past_key, x.past_value},
                     with_scale(op, {{"is_causal", op.integer("unidirectional", 0)}}));
  results[0] = by_token(op, results[0]);
  return results;
}

/// From queries, keys and values that lie side by side, and a past that stacks keys on values.
Results attend_projection(Expansion& op, ValueId projection, ValueId mask, ValueId past,
                          ValueId bias) {
  op.allow("do_rotary", int64_t{0});
  op.allow("rotary_embedding_dim", int64_t{0});
  op.allow("past_present_share_buffer", int64_t{0});
  const int64_t heads = head_count(op, "num_heads");
  const Shape widths = op.attribute("qkv_hidden_sizes", Shape());
  Attributes cut{{"axis", int64_t{2}}};
  if (widths.empty()) {
    cut.set("num_outputs", int64_t{3});
  }
  const std::vector<ValueId> parts =
      op.edit.before(3, "Split", {projection, widths.empty() ? kNoValue : op.list(widths)}, cut);
  AttentionOperands x{by_head(op, parts[0], heads), by_head(op, parts[1], heads),
                      by_head(op, parts[2], heads), bias};
  if (past != kNoValue) {
    x.past_key = op("Gather", {past, op.index(0)});
    x.past_value = op("Gather", {past, op.index(1)});
  }
  const Results results = attend(op, x, mask);
  const ValueId first = op.list({0});
  return {results[0],
          op("Concat", {op("Unsqueeze", {results[1], first}), op("Unsqueeze", {results[2], first})},
             {{"axis", int64_t{0}}})};
}

Results expand_attention(Expansion& op) {
  const ValueId projection = op.plus(op("MatMul", {op.input(0), op.input(1)}), op.optional(2));
  return attend_projection(op, projection, op.optional(3), op.optional(4), op.optional(5));
}

Results expand_quantized_attention(Expansion& op) {
  const ValueId product = scaled_product(op, {op.input(0), op.input(3), op.optional(6)},
                                         {op.input(1), op.input(4), op.optional(7)});
  return attend_projection(op, op("Add", {product, op.input(2)}), op.optional(5), op.optional(8),
                           kNoValue);
}

/// Adds their parts of one bias to the query, key and value. Keys and values that are already split
/// into heads come from an earlier step, and have theirs.
void add_projection_bias(Expansion& op, std::vector<ValueId>& operands, ValueId bias) {
  const std::vector<ValueId> sizes{operands[0], operands[1], operands[2], bias};
  for (int64_t part = 0; part < 3; ++part) {
    const ValueId cells = op.edit.from_shapes("cells", sizes, [part](const Arguments& inputs) {
      expect_rank(inputs[0], 3);
      const int64_t width = inputs[0].shape[2];
      if (inputs[part].rank() != 3) {
        return counting(DType::int64, {}, -1);
      }
      if (inputs[2].rank() == 3 && inputs[3].shape != Shape{2 * width + inputs[2].shape[2]}) {
        fail<InvalidInput>("the bias {} must be as wide as the query, key and value together",
                           inputs[3].label());
      }
      return counting(DType::int64, {inputs[part].shape[2]}, part * width);
    });
    const ValueId then_zero = op("Pad", {bias, op.list({0, 1})});
    operands[part] = op("Add", {operands[part], op("Gather", {then_zero, cells})});
  }
}

/// The order of axes that changes nothing, if each query has its key. Between two sequences,
/// "unidirectional" has no defined meaning.
Tensor same_tokens(const Arguments& inputs) {
  if (inputs[0].shape[2] != inputs[1].shape[2]) {
    fail<Unsupported>("it is unidirectional, but has {} queries for {} keys", inputs[0].shape[2],
                      inputs[1].shape[2]);
  }
  return counting(DType::int64, {4});
}

Results expand_multi_head_attention(Expansion& op) {
  if (op.optional(1) == kNoValue || op.optional(2) == kNoValue) {
    throw Unsupported("packed keys and values");
  }
  const int64_t heads = head_count(op, "num_heads");
  std::vector<ValueId> operands{op.input(0), op.input(1), op.input(2)};
  if (const ValueId bias = op.optional(3); bias != kNoValue) {
    add_projection_bias(op, operands, bias);
  }
  AttentionOperands x{by_head(op, operands[0], heads),
                      by_head(op, operands[1], heads),
                      by_head(op, operands[2], heads),
                      op.optional(5),
                      op.optional(6),
                      op.optional(7)};
  if (op.integer("unidirectional", 0) != 0) {
    x.query = op.edit.permute(x.query, op.edit.from_shapes("order", {x.query, x.key}, same_tokens));
  }
  return attend(op, x, op.optional(4));
}

/// A single number is the position of the first token, where a matrix has that of each.
Tensor position_offsets(const Arguments& inputs) {
  const Shape& sizes = inputs[0].shape;
  const bool counts = inputs[1].rank() < 2;
  if (counts) {
    expect_one_element(inputs[1]);
  }
  std::vector<int64_t> offsets(sizes[0] * sizes[2]);
  for (int64_t index = 0; counts && index < std::ssize(offsets); ++index) {
    offsets[index] = index % sizes[2];
  }
  return make_tensor({sizes[0], sizes[2]}, offsets);
}

Results expand_rotary_embedding(Expansion& op) {
  op.allow("is_packed_batching", int64_t{0});
  op.allow("scale", 1.0F);
  const ValueId given = op.input(0);
  const int64_t heads = within("num_heads", op.integer("num_heads", 0), 0, kMaxElements);
  const ValueId x = by_head(op, given, heads, op.input(2));
  const ValueId offsets = op.edit.from_shapes("offsets", {x, op.input(1)}, position_offsets);
  const ValueId y =
      op("RotaryEmbedding", {x, op.input(2), op.input(3), op("Add", {op.input(1), offsets})},
         op.attributes({"interleaved", "rotary_embedding_dim"}));
  return {op.edit.reshape(op.edit.permute(y, head_order(op, given)), op("Shape", {given}))};
}

/// The query, key and value of a GroupQueryAttention, by head. The first input may hold all three.
std::vector<ValueId> grouped_operands(Expansion& op) {
  const int64_t heads = head_count(op, "num_heads");
  const int64_t groups = head_count(op, "kv_num_heads");
  if (op.optional(1) == kNoValue && op.optional(2) == kNoValue) {
    return op.edit.before(
        3, "Split",
        {by_head(op, op.input(0), heads + 2 * groups), op.list({heads, groups, groups})},
        {{"axis", int64_t{1}}});
  }
  return {by_head(op, op.input(0), heads), by_head(op, op.input(1), groups),
          by_head(op, op.input(2), groups)};
}

/// The past, made at least `total` tokens long, with the new tokens of each entry from its `start`.
ValueId updated_cache(Expansion& op, ValueId past, ValueId fresh, ValueId start, ValueId total) {
  const ValueId tokens = op.list({2});
  if (past == kNoValue) {
    past = op("Slice", {fresh, op.list({0}), op.list({0}), tokens});
  }
  const ValueId held = op("Gather", {op("Shape", {past}), tokens});
  const ValueId growth = op("Sub", {op("Max", {total, held}), held});
  const ValueId pads = op("Concat", {op.list({0}), growth}, {{"axis", int64_t{0}}});
  return op("TensorScatter", {op("Pad", {past, pads, kNoValue, tokens}), fresh, start});
}

Results expand_group_query_attention(Expansion& op) {
  for (const char* name : {"kv_cache_bit_width", "qk_output", "sliding_window_cache"}) {
    op.allow(name, int64_t{0});
  }
  op.allow("causal", int64_t{1});
  op.allow("k_quant_type", "NONE");
  op.allow("v_quant_type", "NONE");
  op.allow("smooth_softmax", int64_t{0});
  op.allow("smooth_softmax", int64_t{-1});
  std::vector<ValueId> x = grouped_operands(op);

  // A prompt is padded at its end and starts at zero. Later tokens end at each entry's last.
  const ValueId tokens = op("Gather", {op("Shape", {x[0]}), op.index(2)});
  const ValueId total = op("Reshape", {op.cast(op.input(6), DType::int64), op.list({1})});
  const ValueId last = op("Reshape", {op.cast(op.input(5), DType::int64), op.list({-1})});
  const ValueId follows = op.cast(op("Less", {tokens, total}), DType::int64);
  const ValueId start = op("Mul", {op("Sub", {last, op("Sub", {tokens, op.index(1)})}), follows});

  const Attributes rotation{{"interleaved", op.integer("rotary_interleaved", 0)}};
  if (op.integer("do_rotary", 0) != 0) {
    const ValueId positions = op("Add", {op("Unsqueeze", {start, op.list({1})}),
                                         op("Range", {op.index(0), tokens, op.index(1)})});
    for (const int part : {0, 1}) {
      x[part] = op("RotaryEmbedding", {x[part], op.input(7), op.input(8), positions}, rotation);
    }
  }
  const ValueId keys = updated_cache(op, op.optional(3), x[1], start, total);
  const ValueId values = updated_cache(op, op.optional(4), x[2], start, total);

  Attributes attributes = with_scale(op, op.attributes({"softcap"}));
  attributes.set("is_causal", int64_t{1});
  if (const int64_t window = op.integer("local_window_size", -1); window != -1) {
    attributes.set("left_window_size", within("local_window_size", window, 1, kMaxElements) - 1);
  }
  const ValueId y =
      op("Attention",
         {x[0], keys, values, op.optional(10), kNoValue, kNoValue, op("Add", {start, tokens})},
         attributes);
  return {by_token(op, y), keys, values};
}

}  // namespace

std::vector<ExpansionRow> attention_expansions() {
  return {
      {"com.microsoft.Attention", expand_attention},
      {"com.microsoft.GroupQueryAttention", expand_group_query_attention},
      {"com.microsoft.MultiHeadAttention", expand_multi_head_attention},
      {"com.microsoft.QAttention", expand_quantized_attention},
      {"com.microsoft.RotaryEmbedding", expand_rotary_embedding},
  };
}

}  // namespace lamina::onnx
