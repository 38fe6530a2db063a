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
                         int64_t chunk_columns, bool may_be_narrow)
    : positions_(positions),
      lanes_(kernels.lanes),
      panels_(kernels, 1, depth, columns, may_be_narrow),
      chunks_(panels_.count(), chunk_columns / panels_.width(0)) {}

void TileWeights::pack(float* to, int64_t matrices, Team& team,
                       FunctionRef<void(const Row&)> fill) const {
  team.parallel(matrices * panels_.count(), [&](int64_t task, int /*thread*/) {
    const int64_t panel = task % panels_.count();
    const int64_t chunk = panel / chunks_.size();
    Row row{task / panels_.count(), 0, panels_.columns({panel, 1}), panels_.width(panel)};
    row.to = to + row.matrix * floats() + offset(chunk) +
             panels_.offset(row.columns.first - columns(chunk).first);
    row.position_stride = matrix_floats(chunk);
    if (panels_.is_narrow()) {
      pack_narrow(row, fill);
      return;
    }
    for (; row.index < depth(); ++row.index, row.to += row.width) {
      fill(row);
    }
  });
}

void TileWeights::pack_narrow(Row row, FunctionRef<void(const Row&)> fill) const {
  std::array<float, kMostPositions * kWidestPanel> values;
  float* to = std::exchange(row.to, values.data());
  row.position_stride = row.width;
  for (; row.index < depth(); ++row.index) {
    fill(row);
    for (int64_t position = 0; position < positions_; ++position) {
      for (int64_t column = 0; column < row.columns.count; ++column) {
        to[position * panels_.floats() + panels_.offset(column) + row.index] =
            values[position * row.width + column];
      }
    }
  }
}

TileProducts::TileProducts(const Lowering& lowering, StepBuilder& step, const TileWeights& weights,
                           int64_t tiles, int64_t groups, int64_t matrices,
                           const std::optional<Overlap>& overlap)
    : threads_(lowering.builder.threads()),
      layout_(weights),
      groups_(groups),
      matrices_(matrices),
      taps_(overlap ? overlap->taps : 1),
      input_width_(round_up(layout_.depth(), lowering.kernels.lanes) + lowering.kernels.lanes) {
  // Each block reads all the weights, so the less they fit in cache, the more tiles it takes.
  streams_ = matrices * layout_.floats() * sizeof(float) > lowering.processor.level2_bytes / 2;
  const int64_t block_tiles = streams_ ? 36 : overlap ? kOverlapTiles : 12;
  blocks_ = Pieces(tiles, block_tiles, tiles > block_tiles ? 6 : 1);
  int64_t input_floats = blocks_.size() * input_width_;
  if (overlap) {
    // The first tile of each line needs a whole row, which is more than any other adds.
    const int64_t lines = divide_up(blocks_.size() - 1, overlap->line_tiles) + 1;
    input_floats = lines * layout_.depth() + (blocks_.size() - lines) * taps_ * overlap->step +
                   lowering.kernels.lanes;
  }
  input_positions_ = position_stride(input_floats);
  product_positions_ = position_stride(
      blocks_.size() * std::max(layout_.width(0), layout_.width(layout_.chunk_count() - 1)));
  header_bytes_ =
      round_up(sizeof(int64_t) + taps_ * blocks_.size() * sizeof(float*), os::kAlignment);
  step.need_scratch(header_bytes_ +
                    layout_.positions() * (input_positions_ + product_positions_) * sizeof(float));
}

/// A task is one chunk of one block. A thread transforms a block's inputs for itself when it first
/// meets it, which costs less than reading several times their size from another core's cache.
void TileProducts::operator()(const Frame& frame, const float* weights,
                              FunctionRef<void(const Inputs&)> transform,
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
    auto* rows = reinterpret_cast<const float**>(frame.scratch<int64_t>(thread) + 1);
    float* products = frame.scratch<float>(thread) + header_bytes_ / sizeof(float);
    float* transformed = products + layout_.positions() * product_positions_;
    if (std::exchange(*frame.scratch<int64_t>(thread), block) != block) {
      for (int64_t index = 0; index < tiles.count; ++index) {
        rows[index] = transformed + index * input_width_;
      }
      transform({group, tiles, transformed, input_width_, input_positions_, rows});
    }
    const int64_t width = layout_.width(chunk);
    Product product{.inputs = rows,
                    .rows = tiles.count,
                    .taps = taps_,
                    .depth = layout_.depth() / taps_,
                    .weights = weights + (group * matrices_ + matrix) * layout_.floats() +
                               layout_.offset(chunk),
                    .columns = layout_.panels().is_narrow() ? layout_.panels().columns() : width,
                    .output = products,
                    .output_stride = width};
    const std::span<const std::byte> ahead = lookahead_.after(frame, tiles);
    const size_t share = ahead.size() / (block_tasks * layout_.positions());
    for (int64_t position = 0; position < layout_.positions(); ++position) {
      const int64_t turn = task % block_tasks * layout_.positions() + position;
      product.next_inputs = ahead.subspan(turn * share, share);
      product.next_weights = product.weights + layout_.matrix_floats(chunk);
      layout_.panels().multiply(product);
      product.weights = product.next_weights;
      product.input_offset += input_positions_;
      product.output += product_positions_;
    }
    finish({group, matrix, tiles, layout_.columns(chunk), products, width, product_positions_});
  });
}

}  // namespace lamina::cpu
