#include <algorithm>

#include "backends/cases.h"
#include "base/elements.h"
#include "base/shape.h"

namespace lamina::test {
namespace {

constexpr float kHidden = -std::numeric_limits<float>::infinity();
constexpr float kLowest = std::numeric_limits<float>::lowest();

/// Around the sizes of a vector, a strip of queries, a block of keys and a task.
int64_t token_count(TestModel& m) {
  return m.one_in(6) ? m.between(97, 290) : m.one_in(3) ? m.between(1, 4) : m.between(5, 70);
}

int64_t head_depth(TestModel& m) {
  return m.one_in(3) ? m.pick({16, 32}) : m.between(1, 21);
}

/// Whether each query sees each key: causal, padded at either end, or at random.
std::vector<int64_t> draw_sight(TestModel& m, const Shape& shape) {
  const int64_t keys = shape.back();
  const int64_t queries = shape.size() > 1 ? shape[shape.size() - 2] : 1;
  const int64_t kind = m.between(0, 3);
  std::vector<int64_t> sees(element_count(shape));
  int64_t edge = 0;
  for (int64_t index = 0; index < std::ssize(sees); ++index) {
    edge = index % (queries * keys) == 0 ? m.between(0, keys) : edge;
    const int64_t key = index % keys;
    const bool is_causal = key <= index / keys % queries + keys - queries;
    const std::array kinds = {is_causal, key < edge, is_causal && key >= edge, m.one_in(2)};
    sees[index] = kinds[kind] ? 1 : 0;
  }
  return sees;
}

std::string flag_mask(TestModel& m, const Shape& shape, bool inverted = false) {
  std::vector<int64_t> sees = draw_sight(m, shape);
  for (int64_t& flag : sees) {
    flag = inverted ? 1 - flag : flag;
  }
  const Tensor flags(DType::boolean, shape);
  store(sees, flags);
  return m.input(flags);
}

std::string added_mask(TestModel& m, const Shape& shape, float hidden) {
  if (m.one_in(4)) {
    return m.input_in_any_layout(shape);
  }
  const std::vector<int64_t> sees = draw_sight(m, shape);
  const Tensor addends = m.one_in(2) ? m.uniform(shape) : m.uniform(shape, 0, 0);
  for (int64_t index = 0; index < addends.size(); ++index) {
    addends.data<float>()[index] = sees[index] != 0 ? addends.data<float>()[index] : hidden;
  }
  return m.input(addends);
}

/// A shape that broadcasts into this one, and keeps its last axis.
Shape narrowed(TestModel& m, Shape shape) {
  for (size_t axis = 0; axis + 1 < shape.size(); ++axis) {
    shape[axis] = m.one_in(3) ? 1 : shape[axis];
  }
  return {shape.begin() + (m.one_in(3) ? m.between(0, std::ssize(shape) - 1) : 0), shape.end()};
}

void draw_standard_attention(TestModel& m) {
  const int64_t batch = m.between(1, 2);
  const int64_t key_heads = m.between(1, 2);
  const int64_t heads = key_heads * m.between(1, 2);
  const int64_t queries = token_count(m);
  const int64_t recent = token_count(m);
  const int64_t depth = head_depth(m);
  const int64_t value_depth = head_depth(m);
  const bool flat = m.one_in(2);
  const auto tokens = [&](int64_t count, int64_t length, int64_t width) {
    return m.input_in_any_layout(flat ? Shape{batch, length, count * width}
                                      : Shape{batch, count, length, width});
  };
  Names inputs = {tokens(heads, queries, depth),
                  tokens(key_heads, recent, depth),
                  tokens(key_heads, recent, value_depth),
                  "",
                  "",
                  "",
                  ""};
  Attributes attributes = {{"is_causal", m.between(0, 1)},
                           {"softcap", m.pick({0.F, 0.F, 1.5F})},
                           {"left_window_size", m.one_in(3) ? m.between(0, 40) : -1},
                           {"right_window_size", m.one_in(4) ? m.between(0, 40) : -1}};
  if (flat) {
    attributes.set("q_num_heads", heads);
    attributes.set("kv_num_heads", key_heads);
  }
  if (m.one_in(2)) {
    attributes.set("scale", m.pick({0.3F, 9.F}));
  }
  int64_t keys = recent;
  if (m.one_in(3)) {
    const int64_t past = m.one_in(4) ? 0 : token_count(m);
    inputs[4] = m.input(Shape{batch, key_heads, past, depth});
    inputs[5] = m.input(Shape{batch, key_heads, past, value_depth});
    keys += past;
  } else if (m.one_in(2)) {
    inputs[6] = m.input(make_tensor({batch}, m.sizes(batch, 0, keys)));
  }
  if (!m.one_in(3)) {
    const Shape shape =
        narrowed(m, {batch, heads, queries, m.one_in(4) ? m.between(1, keys) : keys});
    inputs[3] =
        m.one_in(2) ? flag_mask(m, shape) : added_mask(m, shape, m.pick({kHidden, kLowest}));
  }
  for (const std::string& output : m.nodes("Attention", inputs, m.pick({1, 3}), attributes)) {
    m.output(output);
  }
}

std::string scaled_somehow(TestModel& m, const std::string& value) {
  const std::string factor = m.one_in(3) ? m.input(m.uniform({1}, 0.5F, 2)) : m.scalar(1.7F);
  switch (m.between(0, 4)) {
    case 0:
      return m.node("Mul", {value, factor});
    case 1:
      return m.node("Mul", {factor, value});
    case 2:
      return m.node("Div", {value, factor});
    default:
      return value;
  }
}

std::string masked_somehow(TestModel& m, const std::string& scores, const Shape& shape,
                           float hidden) {
  const Shape own = narrowed(m, shape);
  switch (m.between(0, 3)) {
    case 0:
      return m.node("Add", {scores, added_mask(m, own, hidden)});
    case 1:
      return m.node("Add", {added_mask(m, own, hidden), scores});
    case 2:
      return m.node("Where", {flag_mask(m, own), scores, m.scalar(m.pick({hidden, -3.F}))});
    default:
      return m.node("Where", {flag_mask(m, own, true), m.scalar(hidden), scores});
  }
}

void draw_spelled_out_attention(TestModel& m) {
  const Shape leading = m.sizes(m.between(0, 3), 1, 2);
  const int64_t rank = std::ssize(leading) + 2;
  const auto matrices = [&](Shape shape, int64_t rows, int64_t columns) {
    shape.insert(shape.end(), {rows, columns});
    return shape;
  };
  const auto shared = [&](int64_t rows, int64_t columns) {
    Shape shape = leading;
    for (int64_t& size : shape) {
      size = m.one_in(4) ? 1 : size;
    }
    return m.input_in_any_layout(matrices(shape, rows, columns));
  };
  const int64_t queries = token_count(m);
  const int64_t keys = token_count(m);
  const int64_t depth = head_depth(m);
  Shape swap = matrices({}, rank - 1, rank - 2);
  for (int64_t axis = rank - 3; axis >= 0; --axis) {
    swap.insert(swap.begin(), axis);
  }
  const std::string q = scaled_somehow(m, m.input_in_any_layout(matrices(leading, queries, depth)));
  const std::string k =
      scaled_somehow(m, m.one_in(3) ? shared(depth, keys)
                                    : m.node("Transpose", {shared(keys, depth)}, {{"perm", swap}}));
  std::string scores = scaled_somehow(m, m.node("MatMul", {q, k}));
  const float hidden = m.pick({kHidden, kLowest, -100.F});
  for (int64_t masks = m.between(0, 2); masks > 0; --masks) {
    scores = masked_somehow(m, scores, matrices(leading, queries, keys), hidden);
  }
  std::string weights = m.node("Softmax", {scores});
  if (m.one_in(2)) {
    weights = m.node("Where", {m.node("IsNaN", {weights}), m.scalar(0), weights});
  }
  const std::string result = m.node("MatMul", {weights, shared(keys, head_depth(m))});
  m.output(m.one_in(2) ? result : m.node("Transpose", {result}, {{"perm", m.permutation(rank)}}));
}

void draw_rotation(TestModel& m) {
  const int64_t batch = m.between(1, 3);
  const int64_t heads = m.between(1, 4);
  const int64_t tokens = m.between(1, 40);
  const int64_t pairs = m.between(1, 40);
  const int64_t depth = 2 * pairs + (m.one_in(2) ? 0 : m.between(1, 9));
  const int64_t listed = m.one_in(3) ? 1 : batch;
  const bool has_positions = m.one_in(2);
  const Shape table = has_positions ? Shape{50, pairs} : Shape{listed, tokens, pairs};
  Names inputs = {m.input_in_any_layout(m.one_in(2) ? Shape{batch, tokens, heads * depth}
                                                    : Shape{batch, heads, tokens, depth}),
                  m.constant(table), m.input_in_any_layout(table)};
  if (has_positions) {
    inputs.push_back(m.input(make_tensor({listed, tokens}, m.sizes(listed * tokens, 0, 49))));
  }
  m.output(m.node("RotaryEmbedding", inputs,
                  {{"interleaved", m.between(0, 1)},
                   {"num_heads", heads},
                   {"rotary_embedding_dim", depth == 2 * pairs && m.one_in(2) ? 0 : 2 * pairs}}));
}

void draw_row_normalization(TestModel& m, bool centres) {
  Shape shape = m.sizes(m.between(0, 3), 1, 6);
  shape.push_back(m.one_in(8) ? m.between(4000, 9000) / element_count(shape) : m.between(2, 150));
  const int64_t axis = m.one_in(3) ? m.between(0, std::ssize(shape) - 1) : std::ssize(shape) - 1;
  const auto parameter = [&] {
    return m.one_in(4) ? m.input_in_any_layout(narrowed(m, shape))
                       : m.constant(Shape(shape.begin() + axis, shape.end()));
  };
  // A mean far above the deviation must do no harm.
  Names inputs = {
      m.one_in(4) ? m.input(m.uniform(shape, 9999, 10001)) : m.input_in_any_layout(shape),
      parameter()};
  if (centres && !m.one_in(3)) {
    inputs.push_back(parameter());
  }
  const Names outputs = m.nodes(centres ? "LayerNormalization" : "RMSNormalization", inputs,
                                centres ? 3 : 1, {{"axis", axis}});
  if (!centres || !m.one_in(6)) {
    m.output(add_random_epilogue(m, outputs[0]));
  }
  std::for_each(outputs.begin() + 1, outputs.end(),
                [&](const std::string& name) { m.output(name); });
}

void draw_group_normalization(TestModel& m) {
  const int64_t groups = m.between(1, 5);
  const int64_t channels = groups * m.between(1, 9);
  Shape shape = m.sizes(m.between(0, 3), 2, 9);
  shape.insert(shape.begin(), {m.between(1, 3), channels});
  m.output(add_random_epilogue(m, m.node("GroupNormalization",
                                         {m.input_in_any_layout(shape), m.constant(Shape{channels}),
                                          m.input(Shape{channels})},
                                         {{"num_groups", groups}})));
}

void draw_few_rows(TestModel& m) {
  const int64_t depth = m.between(1, 700);
  const int64_t columns = m.between(1, 400);
  const std::string product = m.node(
      "MatMul", {m.input(Shape{1, m.between(1, 4), depth}), m.constant(Shape{depth, columns})});
  m.output(add_random_epilogue(m, m.node("Add", {product, m.constant(Shape{columns})})));
}

void draw_strided_product(TestModel& m) {
  const Shape batch = m.sizes(2, 1, 3);
  const int64_t depth = m.between(1, 70);
  const int64_t columns = m.between(1, 100);
  std::string b = m.input_in_any_layout({m.one_in(3) ? 1 : batch[0], batch[1], depth, columns});
  if (m.one_in(2)) {
    b = m.node("Expand", {b, m.integers({batch[0], 1, 1, 1})});
  }
  m.output(
      m.node("MatMul", {m.input_in_any_layout({batch[0], batch[1], m.between(1, 30), depth}), b}));
}

}  // namespace

std::vector<Case> transformer_cases() {
  return {
      {"StandardAttention", draw_standard_attention, "attention"},
      {"SpelledOutAttention", draw_spelled_out_attention, "attention"},
      {"RotaryEmbedding", draw_rotation, "rotary_embedding"},
      {"LayerNormalizationWithStatistics", [](TestModel& m) { draw_row_normalization(m, true); },
       "layer_normalization"},
      {"RmsNormalization", [](TestModel& m) { draw_row_normalization(m, false); },
       "rms_normalization"},
      {"GroupNormalization", draw_group_normalization, "group_normalization"},
      {"ProductOfFewRows", draw_few_rows, "matmul"},
      {"ProductAtAnyStrides", draw_strided_product, "matmul"},
  };
}

}  // namespace lamina::test
