#include "ops/attention.h"

#include <algorithm>
#include <cmath>

#include "base/watch.h"
#include "ops/checks.h"
#include "ops/family.h"
#include "ops/movement.h"

namespace lamina {
namespace {

constexpr double kHiddenScore = -std::numeric_limits<double>::infinity();

int64_t window_reach(const Node& node, std::string_view name) {
  const int64_t size =
      within(name, node.attributes.get<int64_t>(name, -1), -1, std::numeric_limits<int64_t>::max());
  return size < 0 ? Attention::kUnbounded : std::min(size, Attention::kUnbounded);
}

int64_t stated_heads(const Node& node, std::string_view name) {
  return node.attributes.has(name)
             ? within(name, node.attributes.get<int64_t>(name), 1, kMaxElements)
             : 0;
}

/// The past and then the new tokens, as [batch, heads, tokens, depth].
Tensor with_past(const Arguments& inputs, std::size_t recent, std::size_t past, Shape shape) {
  Tensor all(inputs[recent].dtype, shape);
  const int64_t depth = shape[3];
  const int64_t old = inputs.has(past) ? inputs[past].shape[2] : 0;
  const Strides strides = head_strides(dense_strides(inputs[recent].shape), depth);
  for (int64_t row = 0; row * depth < all.size(); ++row) {
    const int64_t head = row / shape[2];
    const int64_t token = row % shape[2];
    if (token < old) {
      copy_elements(inputs[past].value, (head * old + token) * depth, all, row * depth, depth);
    } else {
      const std::array<int64_t, 4> index = {head / shape[1], head % shape[1], token - old, 0};
      copy_elements(inputs[recent].value, offset_of(index, strides), all, row * depth, depth);
    }
  }
  return all;
}

/// What is added to each score: the mask, or minus infinity for a key that is out of sight.
class ScoreBias {
 public:
  ScoreBias(const Attention& op, const Arguments& inputs, const Attention::Dimensions& size)
      : op_(op), size_(size), width_(size.keys) {
    if (inputs.has(Attention::kKeyCounts)) {
      counts_ = to_integers(inputs[Attention::kKeyCounts].value);
      Attention::check_key_counts(counts_, size.keys);
    }
    if (inputs.has(Attention::kMask)) {
      const Fact& mask = inputs[Attention::kMask];
      width_ = mask.rank() > 0 ? mask.shape.back() : width_;
      strides_ = broadcast_strides(mask.shape, dense_strides(mask.shape),
                                   Shape{size.batch, size.heads, size.queries, width_});
      mask_ = to_doubles(mask.value);
      if (mask.dtype == DType::boolean) {
        for (double& value : mask_) {
          value = value != 0 ? 0 : kHiddenScore;
        }
      }
    }
  }

  double operator()(int64_t batch, int64_t head, int64_t query, int64_t key) const {
    const int64_t count = counts_.empty() ? size_.keys : counts_[batch];
    const int64_t position = query + (counts_.empty() ? size_.past : count - size_.queries);
    if (key >= std::min(count, width_) || key < position - op_.reach_back ||
        key > position + op_.reach_ahead) {
      return kHiddenScore;
    }
    return mask_.empty() ? 0 : mask_[offset_of(std::array{batch, head, query, key}, strides_)];
  }

 private:
  const Attention& op_;
  Attention::Dimensions size_;
  int64_t width_;
  std::vector<int64_t> counts_;
  std::vector<double> mask_;
  Strides strides_;
};

/// Softmax, but for giving zeros where all are hidden.
void scores_to_weights(std::vector<double>& scores) {
  double largest = std::numeric_limits<double>::lowest();
  for (const double score : scores) {
    largest = std::max(largest, score);
  }
  double sum = 0;
  for (double& score : scores) {
    score = std::exp(score - largest);
    sum += score;
  }
  for (double& score : scores) {
    score = sum == 0 ? 0 : score / sum;
  }
}

void expect_mask(const Fact& mask, const Attention::Dimensions& size) {
  // The keys that a short mask leaves out are hidden.
  const int64_t width = mask.rank() > 0 ? std::min(mask.shape.back(), size.keys) : size.keys;
  const bool too_long = mask.rank() > 0 && mask.shape.back() > size.keys;
  if (too_long ||
      !broadcasts_into(mask.shape, std::array{size.batch, size.heads, size.queries, width})) {
    fail<InvalidInput>("the mask {} does not broadcast into the scores {}", mask.label(),
                       to_string(std::array{size.batch, size.heads, size.queries, size.keys}));
  }
}

}  // namespace

Strides head_strides(Sizes strides, int64_t depth) {
  return strides.size() == 4 ? Strides(strides.begin(), strides.end())
                             : Strides{strides[0], depth * strides[2], strides[1], strides[2]};
}

std::array<int64_t, 4> head_shape(const Fact& fact, int64_t heads, std::string_view attribute) {
  const Shape& shape = fact.shape;
  if (fact.rank() == 4) {
    if (heads != 0 && heads != shape[1]) {
      fail<InvalidInput>("the attribute \"{}\" is {}, but {} has {} heads", attribute, heads,
                         fact.label(), shape[1]);
    }
    return {shape[0], shape[1], shape[2], shape[3]};
  }
  if (fact.rank() != 3) {
    fail<InvalidInput>("{} must have 3 or 4 axes", fact.label());
  }
  if (heads == 0) {
    fail<InvalidModel>("{} has 3 axes, so the attribute \"{}\" is needed", fact.label(), attribute);
  }
  if (shape[2] % heads != 0) {
    fail<InvalidInput>("the last axis of {} does not divide into {} heads", fact.label(), heads);
  }
  return {shape[0], heads, shape[1], shape[2] / heads};
}

Attention::Attention(const Node& node)
    : reach_back(window_reach(node, "left_window_size")),
      reach_ahead(window_reach(node, "right_window_size")),
      softcap(node.attributes.get<float>("softcap", 0)),
      shown_stage(static_cast<Stage>(
          within("qk_matmul_output_mode", node.attributes.get<int64_t>("qk_matmul_output_mode", 0),
                 0, 3))),
      heads_(stated_heads(node, "q_num_heads")),
      key_heads_(stated_heads(node, "kv_num_heads")),
      outputs_(node.outputs.size()) {
  if (flag(node.attributes, "is_causal")) {
    reach_ahead = 0;
  }
  if (node.attributes.has("scale")) {
    scale_ = node.attributes.get<float>("scale");
  }
  if ((node.input(kPastKey) == kNoValue) != (node.input(kPastValue) == kNoValue)) {
    throw InvalidModel("past_key and past_value must be given together");
  }
  if (node.input(kPastKey) != kNoValue && node.input(kKeyCounts) != kNoValue) {
    throw InvalidModel("nonpad_kv_seqlen cannot be given with past_key and past_value");
  }
}

Attention::Dimensions Attention::dimensions(const Arguments& inputs) const {
  const auto query = head_shape(inputs[kQuery], heads_, "q_num_heads");
  expect_rank(inputs[kKey], inputs[kQuery].rank());
  expect_rank(inputs[kValue], inputs[kQuery].rank());
  const auto key = head_shape(inputs[kKey], key_heads_, "kv_num_heads");
  const auto value = head_shape(inputs[kValue], key_heads_, "kv_num_heads");
  if (key[0] != query[0] || key[3] != query[3]) {
    fail<InvalidInput>("{} and {} must have the same batch and head size", inputs[kQuery].label(),
                       inputs[kKey].label());
  }
  if (key[1] == 0 ? query[1] != 0 : query[1] % key[1] != 0) {
    fail<InvalidInput>("the {} heads of {} are not a multiple of the {} of {}", query[1],
                       inputs[kQuery].label(), key[1], inputs[kKey].label());
  }
  if (!std::equal(key.begin(), key.begin() + 3, value.begin())) {
    fail<InvalidInput>("{} and {} must have the same batch, heads and length", inputs[kKey].label(),
                       inputs[kValue].label());
  }
  int64_t past = 0;
  if (inputs.has(kPastKey)) {
    expect_rank(inputs[kPastKey], 4);
    past = inputs[kPastKey].shape[2];
    for (const Input input : {kPastKey, kPastValue}) {
      const std::array wanted = {key[0], key[1], past, input == kPastKey ? key[3] : value[3]};
      if (!std::ranges::equal(inputs[input].shape, wanted)) {
        fail<InvalidInput>("the past {} must be {}", inputs[input].label(), to_string(wanted));
      }
    }
  }
  return {query[0], query[1], key[1], query[2], past, past + key[2], key[3], value[3]};
}

double Attention::scale_for(int64_t depth) const {
  return scale_ ? *scale_ : 1 / std::sqrt(static_cast<double>(std::max<int64_t>(depth, 1)));
}

void Attention::check_key_counts(Sizes counts, int64_t keys) {
  for (const int64_t count : counts) {
    if (count < 0 || count > keys) {
      fail<InvalidInput>("nonpad_kv_seqlen holds {}, but there are {} keys", count, keys);
    }
  }
}

std::vector<TensorType> Attention::infer(const Arguments& inputs) const {
  const Fact& query = inputs[kQuery];
  expect_floating(query);
  expect_floating(inputs[kValue]);
  expect_same_type(query, inputs[kKey]);
  if (inputs.has(kPastKey)) {
    expect_same_type(query, inputs[kPastKey]);
    expect_same_type(inputs[kValue], inputs[kPastValue]);
  }
  const Dimensions size = dimensions(inputs);
  if (inputs.has(kMask)) {
    expect_mask(inputs[kMask], size);
  }
  if (inputs.has(kKeyCounts)) {
    const Fact& counts = inputs[kKeyCounts];
    expect_type(counts, DType::int64);
    if (counts.rank() != 1 || counts.shape[0] != size.batch) {
      fail<InvalidInput>("{} must have one value for each of a batch of {}", counts.label(),
                         size.batch);
    }
  }
  Shape result = {size.batch, size.heads, size.queries, size.value_depth};
  check_shape(result);
  if (query.rank() == 3) {
    result = {size.batch, size.queries, size.heads * size.value_depth};
  }
  std::vector<TensorType> types = one_output(query.dtype, std::move(result));
  if (outputs_ > 1) {
    types.push_back({query.dtype, {size.batch, size.key_heads, size.keys, size.depth}});
    types.push_back(
        {inputs[kValue].dtype, {size.batch, size.key_heads, size.keys, size.value_depth}});
    types.push_back({query.dtype, {size.batch, size.heads, size.queries, size.keys}});
  }
  return types;
}

void Attention::run(const Arguments& inputs, const Arguments& outputs) const {
  const Dimensions size = dimensions(inputs);
  const Tensor keys =
      with_past(inputs, kKey, kPastKey, {size.batch, size.key_heads, size.keys, size.depth});
  const Tensor values = with_past(inputs, kValue, kPastValue,
                                  {size.batch, size.key_heads, size.keys, size.value_depth});
  for (const Output output : {kPresentKey, kPresentValue}) {
    if (outputs.has(output)) {
      const Tensor& present = output == kPresentKey ? keys : values;
      copy_elements(present, 0, outputs[output].value, 0, present.size());
    }
  }
  const bool has_result = outputs.has(kResult) && outputs[kResult].size() > 0;
  const bool has_scores = outputs.has(kScores) && outputs[kScores].size() > 0;
  if (!has_result && !has_scores) {
    return;
  }
  const std::vector<double> q = to_doubles(inputs[kQuery].value);
  const std::vector<double> k = to_doubles(keys);
  const std::vector<double> v = to_doubles(values);
  const Strides q_strides = head_strides(dense_strides(inputs[kQuery].shape), size.depth);
  const Strides y_strides =
      has_result ? head_strides(dense_strides(outputs[kResult].shape), size.value_depth)
                 : Strides();
  const ScoreBias bias(*this, inputs, size);
  std::vector<double> y(has_result ? outputs[kResult].size() : 0);
  std::vector<double> shown;
  std::vector<double> scores(size.keys);
  const auto reach = [&](Stage stage) {
    if (has_scores && stage == shown_stage) {
      shown.insert(shown.end(), scores.begin(), scores.end());
    }
  };
  std::array<int64_t, 3> index{};
  do {
    const auto [batch, head, query] = index;
    const int64_t first =
        (batch * size.key_heads + head / (size.heads / size.key_heads)) * size.keys;
    const double* row = q.data() + offset_of(index, q_strides);
    for (int64_t key = 0; key < size.keys; ++key) {
      double sum = 0;
      for (int64_t d = 0; d < size.depth; ++d) {
        sum += row[d] * k[(first + key) * size.depth + d];
      }
      scores[key] = sum * scale_for(size.depth);
    }
    reach(Stage::product);
    for (double& score : scores) {
      score = softcap > 0 ? softcap * std::tanh(score / softcap) : score;
    }
    reach(Stage::capped);
    for (int64_t key = 0; key < size.keys; ++key) {
      const double added = bias(batch, head, query, key);
      scores[key] = added == kHiddenScore ? added : scores[key] + added;
    }
    reach(Stage::masked);
    note_work(size.keys * (size.depth + size.value_depth));
    scores_to_weights(scores);
    reach(Stage::softmax);
    for (int64_t key = 0; has_result && key < size.keys; ++key) {
      if (bias(batch, head, query, key) != kHiddenScore) {
        double* result = y.data() + offset_of(index, y_strides);
        for (int64_t d = 0; d < size.value_depth; ++d) {
          result[d] += scores[key] * v[(first + key) * size.value_depth + d];
        }
      }
    }
  } while (next_index(index, std::array{size.batch, size.heads, size.queries}));
  if (has_result) {
    store(y, outputs[kResult].value);
  }
  if (has_scores) {
    store(shown, outputs[kScores].value);
  }
}

double Attention::flops(const Arguments& inputs, const Arguments& /*outputs*/) const {
  const Dimensions size = dimensions(inputs);
  return static_cast<double>(size.batch * size.heads * size.queries) *
         static_cast<double>(size.keys) *
         static_cast<double>(2 * (size.depth + size.value_depth) + 5);
}

Family attention_operators() {
  return {
      {"Attention", 3, 7, 4, factory<Attention>},
      {"RotaryEmbedding", 3, 4, 1, factory<RotaryEmbedding>},
  };
}

}  // namespace lamina
