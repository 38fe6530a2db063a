// Normalisations, and the sums that ONNX Runtime has fused with them.
#include "onnx/expansion.h"
#include "ops/checks.h"

namespace lamina::onnx {
namespace {

/// The default of the `com.microsoft` operators, which is BERT's.
constexpr float kBertEpsilon = 1e-12F;

Results expand_mean_variance_normalization(Expansion& op) {
  const ValueId x = op.widen(op.input(0));
  const ValueId over = op.list(op.attribute("axes", Shape{0, 2, 3}));
  const ValueId centred = op("Sub", {x, op("ReduceMean", {x, over})});
  const ValueId deviation = op("Sqrt", {op("ReduceMean", {op("Mul", {centred, centred}), over})});
  const ValueId epsilon = op.edit.scalar_like(x, "epsilon", op.real("epsilon", 1e-9F));
  return {op.narrow(op("Div", {centred, op("Add", {deviation, epsilon})}), op.input(0))};
}

/// An input of one value for each channel of the first, in a shape that broadcasts into that.
ValueId along_channels(Expansion& op, std::size_t input) {
  const auto shape_for = [](const Arguments& inputs) {
    const Fact& x = inputs[0];
    const Fact& list = inputs[1];
    expect_floating(x);
    expect_least_rank(x, 2);
    expect_same_type(x, list);
    if (list.shape != Shape{x.shape[1]} && list.shape != Shape{1, x.shape[1]}) {
      fail<InvalidInput>("{} must have one value for each of the {} channels of {}", list.label(),
                         x.shape[1], x.label());
    }
    Shape shape(x.rank() - 1, 1);
    shape[0] = x.shape[1];
    return to_list(shape);
  };
  const ValueId list = op.input(input);
  return op.edit.reshape(list, op.edit.from_shapes("channels", {op.input(0), list}, shape_for));
}

Results expand_normalize_planar_yuv(Expansion& op) {
  const ValueId mean = along_channels(op, 1);
  const ValueId deviation = along_channels(op, 2);
  return {op("Div", {op("Sub", {op.input(0), mean}), deviation})};
}

/// What RMSNormalization multiplies by, as float32.
ValueId inverse_root_mean_square(Expansion& op, ValueId data, int64_t axis, float epsilon) {
  const ValueId over = op.edit.from_shapes("axes", {data}, [axis](const Arguments& inputs) {
    const int64_t first = resolve_axis(axis, inputs[0]);
    return counting(DType::int64, {inputs[0].rank() - first}, first);
  });
  const ValueId x = op.cast(data, DType::float32);
  const ValueId mean = op("ReduceMean", {op("Mul", {x, x}), over});
  return op("Reciprocal",
            {op("Sqrt", {op("Add", {mean, op.edit.scalar_like(x, "epsilon", epsilon)})})});
}

Results expand_simplified_layer_normalization(Expansion& op) {
  op.allow("stash_type", int64_t{1});
  const int64_t axis = op.integer("axis", -1);
  const float epsilon = op.real("epsilon", 1e-5F);
  return {
      op("RMSNormalization", {op.input(0), op.input(1)}, {{"axis", axis}, {"epsilon", epsilon}}),
      inverse_root_mean_square(op, op.input(0), axis, epsilon)};
}

/// The bias comes first, where the product that made the input can add it.
ValueId skip_sum(Expansion& op, std::size_t bias) {
  return op("Add", {op.plus(op.input(0), op.optional(bias)), op.input(1)});
}

Results expand_skip_layer_normalization(Expansion& op) {
  const ValueId sum = skip_sum(op, 4);
  Results results = op.edit.before(3, "LayerNormalization", {sum, op.input(2), op.optional(3)},
                                   {{"epsilon", op.real("epsilon", kBertEpsilon)}});
  results.push_back(sum);
  return results;
}

/// It subtracts no mean, so it has none to give.
Results expand_skip_simplified_layer_normalization(Expansion& op) {
  const ValueId sum = skip_sum(op, 3);
  const float epsilon = op.real("epsilon", kBertEpsilon);
  return {op("RMSNormalization", {sum, op.input(2)}, {{"epsilon", epsilon}}), kNoValue,
          inverse_root_mean_square(op, sum, -1, epsilon), sum};
}

/// The number of ones in each row of the mask, or zeros without one.
ValueId mask_lengths(Expansion& op, ValueId ids, ValueId mask) {
  if (mask == kNoValue) {
    return op("ConstantOfShape", {op("Shape", {ids}, {{"end", int64_t{1}}})},
              {{"value", counting(DType::int32, {1})}});
  }
  const ValueId ones = op("Equal", {mask, op.edit.constant("one", counting(DType::int32, {}, 1))});
  return op("ReduceSum", {op.cast(ones, DType::int32), op.list({1})}, {{"keepdims", int64_t{0}}});
}

Results expand_embed_layer_normalization(Expansion& op) {
  // It only tells shape inference whether the second output is there.
  op.integer("mask_index_type", 0);
  const ValueId ids = op.input(0);
  ValueId positions = op.optional(8);
  if (positions == kNoValue) {
    positions = op.edit.from_shapes("positions", {ids}, [](const Arguments& inputs) {
      expect_rank(inputs[0], 2);
      return counting(DType::int64, {inputs[0].shape[1]});
    });
  }
  ValueId sum =
      op("Add", {op("Gather", {op.input(2), ids}), op("Gather", {op.input(3), positions})});
  if (op.optional(1) != kNoValue || op.optional(4) != kNoValue) {
    sum = op("Add", {sum, op("Gather", {op.input(4), op.input(1)})});
  }
  return {op("LayerNormalization", {sum, op.input(5), op.input(6)},
             {{"epsilon", op.real("epsilon", kBertEpsilon)}}),
          mask_lengths(op, ids, op.optional(7)), sum};
}

}  // namespace

std::vector<ExpansionRow> normalization_expansions() {
  return {
      {"MeanVarianceNormalization", expand_mean_variance_normalization},
      // ONNX Runtime writes this one without its domain.
      {"SimplifiedLayerNormalization", expand_simplified_layer_normalization},
      {"ai.lamina.NormalizePlanarYUV", expand_normalize_planar_yuv},
      {"com.microsoft.EmbedLayerNormalization", expand_embed_layer_normalization},
      {"com.microsoft.SkipLayerNormalization", expand_skip_layer_normalization},
      {"com.microsoft.SkipSimplifiedLayerNormalization",
       expand_skip_simplified_layer_normalization},
  };
}

}  // namespace lamina::onnx
