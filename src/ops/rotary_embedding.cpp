#include "ops/attention.h"
#include "ops/checks.h"

namespace lamina {

RotaryEmbedding::RotaryEmbedding(const Node& node)
    : interleaved(flag(node.attributes, "interleaved")),
      heads_(within("num_heads", node.attributes.get<int64_t>("num_heads", 0), 0, kMaxElements)),
      turned_(within("rotary_embedding_dim",
                     node.attributes.get<int64_t>("rotary_embedding_dim", 0), 0, kMaxElements)) {}

RotaryEmbedding::Dimensions RotaryEmbedding::dimensions(const Arguments& inputs) const {
  const Fact& x = inputs[0];
  const auto [batch, heads, tokens, depth] = head_shape(x, x.rank() == 4 ? 0 : heads_, "num_heads");
  const int64_t turned = turned_ == 0 ? depth : turned_;
  if (turned % 2 != 0 || turned > depth) {
    fail<InvalidInput>("{} of the {} values in a head of {} cannot be turned in pairs", turned,
                       depth, x.label());
  }
  return {batch, heads, tokens, depth, turned / 2};
}

void RotaryEmbedding::check_positions(Sizes positions, int64_t rows) {
  for (const int64_t position : positions) {
    if (position < 0 || position >= rows) {
      fail<InvalidInput>("the position {} is outside the {} rows of cosines and sines", position,
                         rows);
    }
  }
}

std::vector<TensorType> RotaryEmbedding::infer(const Arguments& inputs) const {
  const Fact& x = inputs[0];
  const Fact& cosines = inputs[1];
  expect_floating(x);
  expect_same_type(x, cosines);
  expect_same_type(x, inputs[2]);
  const Dimensions size = dimensions(inputs);
  if (inputs.has(3)) {
    expect_type(inputs[3], DType::int64);
    expect_rank(inputs[3], 2);
    expect_broadcasts_into(inputs[3], std::array{size.batch, size.tokens});
    expect_rank(cosines, 2);
  } else {
    expect_rank(cosines, 3);
    expect_broadcasts_into(cosines, std::array{size.batch, size.tokens, cosines.shape[2]});
  }
  if (cosines.shape != inputs[2].shape || cosines.shape.back() != size.pairs) {
    fail<InvalidInput>("{} and {} must have one shape, with a column for each of {} pairs",
                       cosines.label(), inputs[2].label(), size.pairs);
  }
  return one_output(x.dtype, x.shape);
}

void RotaryEmbedding::run(const Arguments& inputs, const Arguments& outputs) const {
  const Dimensions size = dimensions(inputs);
  std::vector<double> x = to_doubles(inputs[0].value);
  const std::vector<double> cosines = to_doubles(inputs[1].value);
  const std::vector<double> sines = to_doubles(inputs[2].value);
  std::vector<int64_t> positions;
  if (inputs.has(3)) {
    positions = to_integers(inputs[3].value);
    check_positions(positions, inputs[1].shape[0]);
  }
  const Sizes listed = Sizes(inputs[inputs.has(3) ? 3 : 1].shape).first(2);
  const Strides token_strides =
      broadcast_strides(listed, dense_strides(listed), std::array{size.batch, size.tokens});
  const Strides strides = head_strides(dense_strides(inputs[0].shape), size.depth);
  std::array<int64_t, 3> index{};
  do {
    const int64_t token = offset_of(std::array{index[0], index[2]}, token_strides);
    const int64_t angles = (inputs.has(3) ? positions[token] : token) * size.pairs;
    double* head = x.data() + offset_of(index, strides);
    for (int64_t pair = 0; pair < size.pairs; ++pair) {
      double& real = head[interleaved ? 2 * pair : pair];
      double& imaginary = head[interleaved ? 2 * pair + 1 : size.pairs + pair];
      const double turned = cosines[angles + pair] * real - sines[angles + pair] * imaginary;
      imaginary = sines[angles + pair] * real + cosines[angles + pair] * imaginary;
      real = turned;
    }
  } while (next_index(index, std::array{size.batch, size.heads, size.tokens}));
  store(x, outputs[0].value);
}

double RotaryEmbedding::flops(const Arguments& inputs, const Arguments& /*outputs*/) const {
  return 3 * static_cast<double>(inputs[0].size());
}

}  // namespace lamina
