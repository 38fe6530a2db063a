// The rows of the product are a tile's outputs, and its depth is taps times channels. That is cut
// into slices, each of which is sampled and then multiplied.

#include "backends/cpu/conv.h"
#include "backends/cpu/deform_sampling.h"

namespace lamina::cpu {
namespace {

class DeformForward {
 public:
  DeformForward(Lowering& lowering, StepBuilder& step, const Node& node, ScratchPlan scratch)
      : kernels_(&lowering.kernels),
        offsets_(lowering, step, node, scratch),
        images_(lowering, step, node),
        weight_(offsets_.sizes, lowering.kernels.lanes),
        slices_(weight_.taps * weight_.group_inputs, kSliceDepth, 16),
        tiles_(cut_into_tiles(offsets_.sizes)),
        panels_(lowering.kernels, 1, 1, weight_.group_outputs, false),
        weights_(lowering.packed(step, node.inputs[1], packing())) {
    const ValueId result = node.outputs[0];
    FinisherBuilder builder(lowering, step, Grid::of_pixels(offsets_.sizes.output_shape()));
    if (node.input(3) != kNoValue) {
      builder.then(Function::add, builder.operand_along(node.inputs[3], 1));
    }
    finisher_ = std::move(builder).finish(node.epilogue, true);

    is_planar_ = lowering.free_order(result, channels_last(4)) == row_major(4);
    if (is_planar_) {
      output_ = {step.write(result, lowering.allocate(result, row_major(4))),
                 spread_stride(weight_.group_outputs)};
      sums_ = scratch.add<float>(tiles_.size() * output_.stride);
    } else {
      output_ = lowering.write_pixels(step, result);
    }
    samples_ = scratch.add<float>(tiles_.size() * spread_stride(slices_.size()));
    step.need_scratch(scratch.bytes());
  }

  void operator()(const Frame& frame) const {
    for (int64_t index = 0; index < images_.waves().count(); ++index) {
      const Range wave = images_.waves()[index];
      images_.start(frame, wave);
      frame.team.parallel(wave.count * tiles_.count(), [&](int64_t task, int thread) {
        const int64_t image = wave.first + task / tiles_.count();
        run_tile(frame, thread, images_.image(frame, wave, image), image,
                 tiles_[task % tiles_.count()]);
      });
    }
  }

 private:
  /// No deeper than the product takes in one pass.
  static constexpr int64_t kSliceDepth = 320;

  /// Each tile fetches all the weights, so tiles are as tall as leaves enough of them to share.
  static Pieces cut_into_tiles(const DeformSizes& sizes) {
    constexpr int64_t kEnoughTiles = 32;
    const int64_t pixels = sizes.geometry.output_pixels();
    const int64_t rows = sizes.batch * pixels / kEnoughTiles;
    return {pixels, rows >= 96 ? 96 : rows >= 48 ? 48 : 24, rows >= 48 ? 48 : 24};
  }

  /// As [group][slice][panel].
  Packing packing() const {
    const int64_t depth = weight_.taps * weight_.group_inputs;
    const auto pack = [kernels = kernels_, weight = weight_, slices = slices_, line = panels_,
                       depth](const float* from, float* to, Team& team) {
      const int64_t each = slices.count() * line.count();
      const int64_t values = slices.size() * line.width(0);
      for_each_item(team, weight.groups * each, values, [&](int64_t item, int /*thread*/) {
        const int64_t group = item / each;
        const Range slice = slices[item % each / line.count()];
        const auto row_of = [&](int64_t row) {
          const int64_t k = slice.first + row;
          return weight.input(group * weight.group_inputs + k % weight.group_inputs,
                              k / weight.group_inputs);
        };
        const auto column_of = [&](int64_t column) {
          return weight.output(group * weight.group_outputs + column);
        };
        DeformWeight::pack({*kernels, 1, slice.count, weight.group_outputs, false},
                           item % line.count(), from, row_of, column_of,
                           to + (group * depth + slice.first) * line.floats());
      });
    };
    return {packing_form("deformed", {offsets_.sizes.groups}),
            weight_.groups * depth * panels_.floats(), pack};
  }

  void run_tile(const Frame& frame, int thread, const SampledImage& input, int64_t image,
                Range pixels) const {
    DeformOffsets::Tile tile(offsets_, frame, thread, image, pixels);
    const int64_t plane = offsets_.sizes.geometry.output_pixels();
    const int64_t first_row = image * plane + pixels.first;
    float* output = frame.at<float>(output_.address);
    for (int64_t group = 0; group < weight_.groups; ++group) {
      const int64_t column = group * weight_.group_outputs;
      const Block sums{
          is_planar_ ? sums_.in(frame, thread) : output + first_row * output_.stride + column,
          output_.stride, pixels.count, weight_.group_outputs};
      multiply(frame, thread, tile, input, group, sums,
               finisher_.in_registers(frame).at(first_row, column));
      finisher_.run_rest(frame, sums, first_row, column);
      if (is_planar_) {
        float* planes = output + (image * offsets_.sizes.outputs + column) * plane + pixels.first;
        kernels_->transpose(sums.data, sums.stride, {planes, plane, sums.columns, sums.rows});
      }
    }
  }

  void multiply(const Frame& frame, int thread, DeformOffsets::Tile& tile,
                const SampledImage& input, int64_t group, const Block& sums,
                const Finish& whole) const {
    Block samples{samples_.in(frame, thread), spread_stride(slices_.size()), sums.rows};
    std::array<const float*, kMostSamples> rows;
    for (int64_t row = 0; row < sums.rows; ++row) {
      rows[row] = samples.data + row * samples.stride;
    }
    const float* first_weights = frame.at<const float>(weights_);
    const float* weights =
        first_weights + group * weight_.taps * weight_.group_inputs * panels_.floats();
    for (int64_t index = 0; index < slices_.count(); ++index) {
      const Range slice = slices_[index];
      const bool is_last = index + 1 == slices_.count();
      samples.columns = slice.count;
      tile.sample(input, {group * weight_.group_inputs, weight_.group_inputs}, slice.first,
                  samples);
      // The first slice takes the bias and the residual, and each other one the sum so far.
      Finish finish = is_last ? whole : Finish();
      finish.bias = index == 0 ? whole.bias : nullptr;
      finish.residual = index == 0 ? whole.residual : sums.data;
      finish.residual_stride = index == 0 ? whole.residual_stride : sums.stride;
      const float* next = weights + slice.count * panels_.floats();
      kernels_->multiply(
          {.inputs = rows.data(),
           .rows = sums.rows,
           .depth = slice.count,
           .weights = weights,
           .columns = sums.columns,
           .next_weights = is_last && group + 1 == weight_.groups ? first_weights : next,
           .output = sums.data,
           .output_stride = sums.stride,
           .finish = finish});
      weights = next;
    }
  }

  const Kernels* kernels_;
  DeformOffsets offsets_;
  DeformImages images_;
  DeformWeight weight_;
  Pieces slices_;
  Pieces tiles_;
  /// Of one line of the depth.
  Panels panels_;
  Address weights_;
  Finisher finisher_;
  /// Whether the result is row-major, so that each tile goes through `sums_`, whose stride is then
  /// the one in `output_`.
  bool is_planar_ = false;
  Pixels output_;
  ScratchPlan::Part<float> sums_;
  ScratchPlan::Part<float> samples_;
};

}  // namespace

void lower_deform_conv(Lowering& lowering, const Node& node) {
  StepBuilder step = lowering.start(node);
  Kernel kernel = flushing(DeformForward(lowering, step, node, {}));
  step.finish("deform_conv", std::move(kernel));
}

}  // namespace lamina::cpu
