#include "backends/cpu/conv_tiles.h"

#include <utility>

namespace lamina::cpu {
namespace {

/// Positions lie an odd number of cache lines apart, so that a tile's fall into different sets.
int64_t position_stride(int64_t floats) {
  constexpr int64_t kLine = os::kAlignment / sizeof(float);
  return (divide_up(floats, kLine) | 1) * kLine;
}

}  // namespace

TileWeights::TileWeights(const Kernels& kernels, int64_t positions, int64_t depth, int64_t columns,
                         int64_t chunk_columns)
    : positions_(positions),
      lanes_(kernels.lanes),
      panels_(kernels, 1, depth, columns, false),
      chunks_(panels_.count(), chunk_columns / panels_.width(0)) {}

void TileWeights::pack(float* to, int64_t matrices, Team& team,
                       FunctionRef<void(const Row&)> fill) const {
  team.parallel(matrices * panels_.count(), [&](int64_t task, int /*thread*/) {
    const int64_t panel = task % panels_.count();
    const int64_t chunk = panel / chunks_.size();
    Row row{task / panels_.count(), 0, panels_.columns({panel, 1}), panels_.width(panel)};
    row.to = to + row.matrix * floats() + offset(chunk) +
             panels_.offset(row.columns.first - columns(chunk).first);
    row.position_stride = panels_.offset(width(chunk));
    for (; row.index < depth(); ++row.index, row.to += row.width) {
      fill(row);
    }
  });
}

TileProducts::TileProducts(const Lowering& lowering, StepBuilder& step, const TileWeights& weights,
                           int64_t tiles, int64_t groups, int64_t matrices)
    : threads_(lowering.builder.threads()),
      multiply_(lowering.kernels.multiply),
      layout_(weights),
      groups_(groups),
      matrices_(matrices),
      input_width_(round_up(layout_.depth(), lowering.kernels.lanes) + lowering.kernels.lanes) {
  // Each block reads all the weights, so the less they fit in cache, the more tiles it takes.
  streams_ = matrices * layout_.floats() * sizeof(float) > lowering.processor.level2_bytes / 2;
  const int64_t block_tiles = streams_ ? 36 : 12;
  blocks_ = Pieces(tiles, block_tiles, tiles > block_tiles ? 6 : 1);
  input_positions_ = position_stride(blocks_.size() * input_width_);
  product_positions_ = position_stride(
      blocks_.size() * std::max(layout_.width(0), layout_.width(layout_.chunk_count() - 1)));
  step.need_scratch(os::kAlignment +
                    layout_.positions() * (input_positions_ + product_positions_) * sizeof(float));
}

/// A task is one chunk of one block. A thread transforms a block's inputs for itself when it first
/// meets it, which costs less than reading several times their size from another core's cache.
void TileProducts::operator()(const Frame& frame, const float* weights, Transform transform,
                              FunctionRef<void(const Result&)> finish) const {
  for (int thread = 0; thread < threads_; ++thread) {
    *frame.scratch<int64_t>(thread) = -1;
  }
  const int64_t chunks = layout_.chunk_count();
  const int64_t block_tasks = matrices_ * chunks;
  frame.team.parallel(groups_ * blocks_.count() * block_tasks, [&](int64_t task, int thread) {
    const int64_t block = task / block_tasks;
    const int64_t group = block / blocks_.count();
    const int64_t matrix = task % block_tasks / chunks;
    const int64_t chunk = task % chunks;
    const Range tiles = blocks_[block % blocks_.count()];
    float* products = frame.scratch<float>(thread) + os::kAlignment / sizeof(float);
    float* transformed = products + layout_.positions() * product_positions_;
    if (std::exchange(*frame.scratch<int64_t>(thread), block) != block) {
      transform(group, tiles, transformed, input_width_, input_positions_);
    }
    std::array<const float*, kMostTiles> rows;
    for (int64_t index = 0; index < tiles.count; ++index) {
      rows[index] = transformed + index * input_width_;
    }
    const int64_t width = layout_.width(chunk);
    Product product{.inputs = rows.data(),
                    .rows = tiles.count,
                    .depth = layout_.depth(),
                    .weights = weights + (group * matrices_ + matrix) * layout_.floats() +
                               layout_.offset(chunk),
                    .columns = width,
                    .output = products,
                    .output_stride = width};
    const std::span<const std::byte> ahead = lookahead_.after(frame, tiles);
    const size_t share = ahead.size() / (chunks * layout_.positions());
    for (int64_t position = 0; position < layout_.positions(); ++position) {
      product.next_inputs = ahead.subspan((chunk * layout_.positions() + position) * share, share);
      product.next_weights = product.weights + width * layout_.depth();
      multiply_(product);
      product.weights = product.next_weights;
      product.input_offset += input_positions_;
      product.output += product_positions_;
    }
    finish({group, matrix, tiles, layout_.columns(chunk), products, width, product_positions_});
  });
}

}  // namespace lamina::cpu
