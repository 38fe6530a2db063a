// The rows of the product are output channels, its depth is a tile's outputs, and its columns are
// taps times channels, which are sampled straight into panels. A task has a block of the columns
// and a share of the tiles. Each share has sums of its own, and these are added up in order.

#include <numeric>

#include "backends/cpu/deform_sampling.h"

namespace lamina::cpu {
namespace {

class DeformFilterGradient {
 public:
  DeformFilterGradient(Lowering& lowering, StepBuilder& step, const Node& node, ScratchPlan scratch)
      : kernels_(&lowering.kernels),
        offsets_(lowering, step, node, scratch),
        images_(lowering, step, node),
        weight_(offsets_.sizes, lowering.kernels.lanes),
        gradient_(lowering, step, node.inputs[1],
                  [](const DeformMaps& maps) { return maps.has_unit_stride(); }),
        tiles_(offsets_.sizes.geometry.output_pixels(), kMostSamples, 16),
        blocks_(weight_.taps * weight_.group_inputs, kBlockColumns, 64) {
    const auto write = [&](size_t index) -> std::optional<Address> {
      const ValueId id = index < node.outputs.size() ? node.outputs[index] : kNoValue;
      if (id == kNoValue) {
        return std::nullopt;
      }
      return step.write(id, lowering.allocate(id, row_major(lowering.fact(id).shape.size())));
    };
    weight_gradient_ = write(0);
    bias_gradient_ = write(1);

    constexpr int64_t kEnoughTasks = 32;
    const int64_t tasks = weight_.groups * blocks_.count();
    shares_ = std::min(divide_up(kEnoughTasks, tasks), images_.waves().size() * tiles_.count());
    sums_ = step.use(lowering.builder.temporary(shares_ * tasks * block_floats() * sizeof(float)));
    samples_ = scratch.add<float>(tiles_.size() * blocks_.size());
    rows_ = scratch.add<const float*>(weight_.group_outputs);
    if (!gradient_.has_adjacent_pixels()) {
      planes_ = scratch.add<float>(weight_.group_outputs * spread_stride(tiles_.size()));
    }
    step.need_scratch(scratch.bytes());
  }

  void operator()(const Frame& frame) const {
    if (weight_gradient_) {
      for (int64_t index = 0; index < images_.waves().count(); ++index) {
        const Range wave = images_.waves()[index];
        images_.start(frame, wave);
        frame.team.parallel(
            shares_ * weight_.groups * blocks_.count(),
            [&](int64_t task, int thread) { add_share(frame, thread, wave, task); });
      }
      for_each_item(frame.team, offsets_.sizes.outputs,
                    shares_ * weight_.taps * weight_.group_inputs,
                    [&](int64_t channel, int /*thread*/) {
                      join_shares(frame, channel, frame.at<float>(*weight_gradient_));
                    });
    }
    if (bias_gradient_) {
      const Pieces channels(offsets_.sizes.outputs, kBiasChannels, kBiasChannels);
      frame.team.parallel(channels.count(), [&](int64_t task, int /*thread*/) {
        sum_channels(frame, channels[task], frame.at<float>(*bias_gradient_));
      });
    }
  }

 private:
  /// A block's sums, a tile's samples and its gradients then share the second-level cache.
  static constexpr int64_t kBlockColumns = 192;
  static constexpr int64_t kBiasChannels = 16;

  int64_t block_floats() const { return weight_.group_outputs * blocks_.size(); }

  /// Tasks, and their sums, are numbered as [share][group][block].
  void add_share(const Frame& frame, int thread, Range wave, int64_t task) const {
    const Range columns = blocks_[task % blocks_.count()];
    const int64_t group = task / blocks_.count() % weight_.groups;
    const int64_t share = task / blocks_.count() / weight_.groups;
    float* sums = frame.at<float>(sums_) + task * block_floats();
    if (wave.first == 0) {
      std::fill_n(sums, block_floats(), 0.F);
    }
    const int64_t all = wave.count * tiles_.count();
    for (int64_t index = all * share / shares_; index < all * (share + 1) / shares_; ++index) {
      const int64_t image = wave.first + index / tiles_.count();
      const Range pixels = tiles_[index % tiles_.count()];
      DeformOffsets::Tile tile(offsets_, frame, thread, image, pixels);
      float* samples = samples_.in(frame, thread);
      const Panels panels(*kernels_, 1, pixels.count, columns.count, false);
      for (int64_t panel = 0; panel < panels.count(); ++panel) {
        const Range own = panels.columns({panel, 1});
        const Block to{samples + panels.offset(own.first), panels.width(panel), pixels.count,
                       own.count};
        if (to.columns < to.stride) {
          std::fill_n(to.data, to.rows * to.stride, 0.F);
        }
        tile.sample(images_.image(frame, wave, image),
                    {group * weight_.group_inputs, weight_.group_inputs}, columns.first + own.first,
                    to);
      }
      kernels_->multiply({.inputs = list_rows(frame, thread, image, group, pixels),
                          .rows = weight_.group_outputs,
                          .depth = pixels.count,
                          .weights = samples,
                          .columns = round_up(columns.count, kernels_->lanes),
                          .output = sums,
                          .output_stride = blocks_.size(),
                          .finish = {.residual = sums, .residual_stride = blocks_.size()}});
    }
  }

  const float* const* list_rows(const Frame& frame, int thread, int64_t image, int64_t group,
                                Range pixels) const {
    const float* first = gradient_.at(frame, image, group * weight_.group_outputs, pixels.first);
    int64_t stride = gradient_.channel_stride;
    if (!gradient_.has_adjacent_pixels()) {
      stride = spread_stride(tiles_.size());
      float* planes = planes_.in(frame, thread);
      kernels_->transpose(first, gradient_.pixel_stride,
                          {planes, stride, weight_.group_outputs, pixels.count});
      first = planes;
    }
    const float** rows = rows_.in(frame, thread);
    for (int64_t row = 0; row < weight_.group_outputs; ++row) {
      rows[row] = first + row * stride;
    }
    return rows;
  }

  void join_shares(const Frame& frame, int64_t channel, float* to) const {
    const int64_t share_floats = weight_.groups * blocks_.count() * block_floats();
    const int64_t group = channel / weight_.group_outputs;
    const int64_t inputs = offsets_.sizes.group_inputs();
    const DeformWeight::Line line = weight_.output(channel);
    float* own = frame.at<float>(sums_) + group * blocks_.count() * block_floats() +
                 channel % weight_.group_outputs * blocks_.size();
    for (int64_t tap = 0; tap < weight_.taps; ++tap) {
      const int64_t k = tap * weight_.group_inputs + line.group * inputs % weight_.group_inputs;
      const float* block = own + k / blocks_.size() * block_floats();
      for (int64_t input = 0, column = k % blocks_.size(); input < inputs; ++input, ++column) {
        if (column == blocks_.size()) {
          column = 0;
          block += block_floats();
        }
        float sum = 0;
        for (int64_t share = 0; share < shares_; ++share) {
          sum += block[share * share_floats + column];
        }
        to[line.offset + input * weight_.taps + tap] = sum;
      }
    }
  }

  /// Several sums side by side, so that none waits for the one before.
  static double sum_of(const float* values, int64_t count) {
    constexpr int64_t kSums = 8;
    std::array<double, kSums> sums{};
    const int64_t whole = count - count % kSums;
    for (int64_t first = 0; first < whole; first += kSums) {
#pragma GCC unroll 8
      for (int64_t lane = 0; lane < kSums; ++lane) {
        sums[lane] += values[first + lane];
      }
    }
    return std::accumulate(values + whole, values + count, std::reduce(sums.begin(), sums.end()));
  }

  /// In double, since a gradient's terms may all but cancel.
  void sum_channels(const Frame& frame, Range channels, float* to) const {
    const int64_t pixels = offsets_.sizes.geometry.output_pixels();
    std::array<double, kBiasChannels> totals{};
    for (int64_t image = 0; image < offsets_.sizes.batch; ++image) {
      const float* first = gradient_.at(frame, image, channels.first, 0);
      if (gradient_.has_adjacent_pixels()) {
        for (int64_t index = 0; index < channels.count; ++index) {
          totals[index] += sum_of(first + index * gradient_.channel_stride, pixels);
        }
        continue;
      }
      for (int64_t pixel = 0; pixel < pixels; ++pixel, first += gradient_.pixel_stride) {
        std::transform(first, first + channels.count, totals.begin(), totals.begin(), std::plus());
      }
    }
    std::copy_n(totals.begin(), channels.count, to + channels.first);
  }

  const Kernels* kernels_;
  DeformOffsets offsets_;
  DeformImages images_;
  DeformWeight weight_;
  /// The output's.
  DeformMaps gradient_;
  Pieces tiles_;
  Pieces blocks_;
  int64_t shares_ = 1;
  Address sums_;
  std::optional<Address> weight_gradient_;
  std::optional<Address> bias_gradient_;
  ScratchPlan::Part<float> samples_;
  ScratchPlan::Part<const float*> rows_;
  ScratchPlan::Part<float> planes_;
};

}  // namespace

void lower_deform_filter_gradient(Lowering& lowering, const Node& node) {
  StepBuilder step = lowering.start(node);
  Kernel kernel = flushing(DeformFilterGradient(lowering, step, node, {}));
  step.finish("deform_conv_filter_gradient", std::move(kernel));
}

}  // namespace lamina::cpu
