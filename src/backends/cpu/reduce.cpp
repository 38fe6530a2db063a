// Reductions, global pooling and Softmax.

#include "ops/reduce.h"

#include <cmath>

#include "backends/cpu/folding.h"
#include "ops/normalization.h"

namespace lamina::cpu {
namespace {

std::optional<Fold> fold_of(Reduce::Kind kind) {
  switch (kind) {
    case Reduce::Kind::sum:
    case Reduce::Kind::mean:
      return Fold::sum;
    case Reduce::Kind::maximum:
      return Fold::maximum;
    case Reduce::Kind::minimum:
      return Fold::minimum;
    case Reduce::Kind::l2:
    case Reduce::Kind::sum_square:
      return Fold::squared_deviation;
    default:
      return std::nullopt;
  }
}

void reduce_batch(const Frame& frame, const Folding& folding, Reduce::Kind kind,
                  const Folding::Batch& batch, float* to) {
  const Fold fold = *fold_of(kind);
  std::array<double, Folding::kMostSums> totals;
  for (int64_t piece = 0; piece < folding.pieces().count(); ++piece) {
    std::array<float, Folding::kMostSums> parts{};
    folding.fold(fold, folding.strip(frame, batch, folding.pieces()[piece]), parts.data());
    for (int64_t index = 0; index < batch.count; ++index) {
      const double part = parts[index];
      double& total = totals[index];
      if (piece == 0 || std::isnan(part)) {
        total = part;
      } else {
        total = fold == Fold::maximum   ? std::max(total, part)
                : fold == Fold::minimum ? std::min(total, part)
                                        : total + part;
      }
    }
  }
  const double scale = kind == Reduce::Kind::mean ? 1 / static_cast<double>(folding.length) : 1;
  for (int64_t index = 0; index < batch.count; ++index) {
    to[index] = static_cast<float>(kind == Reduce::Kind::l2 ? std::sqrt(totals[index])
                                                            : totals[index] * scale);
  }
}

}  // namespace

bool takes_reduce(const Node& node, const Facts& facts) {
  const Fact& input = facts[node.inputs[0]];
  return input.dtype == DType::float32 && input.size() > 0 &&
         fold_of(operator_as<Reduce>(node)->kind).has_value();
}

void lower_reduce(Lowering& lowering, const Node& node) {
  StepBuilder step = lowering.start(node);
  const Reduce& op = *operator_as<Reduce>(node);
  const std::vector<bool> reduced = op.reduced_axes(lowering.arguments(node));
  const Folding folding(lowering, step, node.inputs[0], reduced);

  Shape kept = lowering.fact(node.inputs[0]).shape;
  for (size_t axis = 0; axis < kept.size(); ++axis) {
    kept[axis] = reduced[axis] ? 1 : kept[axis];
  }
  const Strides all_strides = strides_in(kept, folding.order);
  Strides strides;
  for (size_t axis = 0; axis < kept.size(); ++axis) {
    if (op.keep_axes || !reduced[axis]) {
      strides.push_back(all_strides[axis]);
    }
  }
  const Address output =
      step.write(node.outputs[0], lowering.builder.allocate(node.outputs[0], strides));
  step.finish("reduce", flushing([folding, output, kind = op.kind](const Frame& frame) {
                const int64_t values = folding.batch(0).count * folding.length;
                for_each_item(frame.team, folding.batch_count(), values, [&](int64_t item, int) {
                  const Folding::Batch batch = folding.batch(item);
                  reduce_batch(frame, folding, kind, batch, frame.at<float>(output) + batch.first);
                });
              }));
}

void lower_softmax(Lowering& lowering, const Node& node) {
  StepBuilder step = lowering.start(node);
  const Softmax& op = *operator_as<Softmax>(node);
  const Folding folding(lowering, step, node.inputs[0], op.summed_axes(lowering.arguments(node)));
  const ValueId result = node.outputs[0];
  const Address output = step.write(
      result,
      lowering.builder.allocate(result, strides_in(lowering.fact(result).shape, folding.order)));
  const auto softmax =
      folding.along_rows() ? lowering.kernels.softmax_rows : lowering.kernels.softmax_columns;
  step.finish("softmax", flushing([=, logarithm = op.logarithm](const Frame& frame) {
                const int64_t values = folding.batch(0).count * folding.length;
                for_each_item(frame.team, folding.batch_count(), values, [&](int64_t item, int) {
                  const Folding::Batch batch = folding.batch(item);
                  softmax(folding.strip(frame, batch, {0, folding.length}), logarithm,
                          frame.at<float>(output) + batch.dense_offset,
                          folding.along_rows() ? folding.length : folding.inner);
                });
              }));
}

}  // namespace lamina::cpu
