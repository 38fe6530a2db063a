// The product gives the gradients of a tile's samples: its rows are outputs, its depth is output
// channels, and its columns are taps times a band of input channels. A task has one band of one
// image and goes through the tiles in order, so no two tasks add to the same pixel. What each band
// adds to the gradients of the offsets and the mask is kept apart, and added up in order.

#include "backends/cpu/conv.h"
#include "backends/cpu/deform_sampling.h"

namespace lamina::cpu {
namespace {

class DeformDataGradients {
 public:
  DeformDataGradients(Lowering& lowering, StepBuilder& step, const Node& node, ScratchPlan scratch)
      : kernels_(&lowering.kernels),
        offsets_(lowering, step, node, scratch),
        weight_(offsets_.sizes, lowering.kernels.lanes),
        input_(lowering, step, node.inputs[0], kHasUnitStride),
        gradient_(lowering, step, node.inputs[3], kHasUnitStride),
        tiles_(offsets_.sizes.geometry.output_pixels(), 48, 48) {
    const DeformSizes& sizes = offsets_.sizes;
    cut_into_bands();
    weights_ = lowering.packed(step, node.inputs[1], packing());
    for (size_t index = 0; index < node.outputs.size(); ++index) {
      if (const ValueId id = node.outputs[index]; id != kNoValue) {
        results_[index] = step.write(id, lowering.allocate(id, row_major(4)));
      }
    }
    // Images are independent, so their number in a wave may depend on the threads.
    waves_ = Pieces(sizes.batch, divide_up(8 * lowering.builder.threads(), std::ssize(bands_)));
    const int64_t image_floats = (sizes.geometry.input_pixels() + 1) * band_stride_;
    if (results_[0]) {
      input_gradient_ = scratch.add<float>(image_floats);
    }
    if (needs_positions()) {
      band_input_ = scratch.add<float>(image_floats);
      sums_ = step.use(lowering.builder.temporary(waves_.size() * std::ssize(strands_) *
                                                  strand_floats() * sizeof(float)));
    }
    tile_gradient_ = scratch.add<float>(tiles_.size() * spread_stride(weight_.group_outputs));
    samples_ = scratch.add<float>(tiles_.size() * spread_stride(weight_.taps * band_stride_));
    step.need_scratch(scratch.bytes());
  }

  void operator()(const Frame& frame) const {
    const int64_t planes = offsets_.sizes.offset_groups * weight_.taps;
    for (int64_t index = 0; index < waves_.count(); ++index) {
      const Range wave = waves_[index];
      frame.team.parallel(wave.count * std::ssize(bands_), [&](int64_t task, int thread) {
        run_band(frame, thread, wave, wave.first + task / std::ssize(bands_),
                 bands_[task % bands_.size()]);
      });
      if (needs_positions()) {
        for_each_item(frame.team, wave.count * planes, 3 * offsets_.sizes.geometry.output_pixels(),
                      [&](int64_t item, int /*thread*/) {
                        join_strands(frame, wave, wave.first + item / planes, item % planes);
                      });
      }
    }
  }

 private:
  /// Channels of one weight group.
  struct Band {
    int64_t group;
    Range channels;
    /// Its places in `strands_`.
    Range strands;
    /// Of one row for each output channel of the group.
    Panels panels;
    int64_t weight_offset;
  };

  static constexpr auto kHasUnitStride = [](const DeformMaps& maps) {
    return maps.has_unit_stride();
  };

  bool needs_positions() const { return results_[1] || results_[2]; }

  /// As [tap][vertical, horizontal, mask][pixel].
  int64_t strand_floats() const {
    return weight_.taps * 3 * offsets_.sizes.geometry.output_pixels();
  }

  /// Wide bands repeat the least work, and narrow ones give a small batch enough tasks.
  void cut_into_bands() {
    constexpr int64_t kEnoughTasks = 8;
    const DeformSizes& sizes = offsets_.sizes;
    const int64_t channels = sizes.batch * sizes.inputs / kEnoughTasks;
    const Pieces pieces(weight_.group_inputs, channels >= 64 ? 64 : channels >= 32 ? 32 : 16, 16);
    band_stride_ = std::min(pieces.size(), round_up(weight_.group_inputs, kernels_->lanes));
    const int64_t alike = sizes.offset_group_inputs();
    int64_t floats = 0;
    for (int64_t index = 0; index < weight_.groups * pieces.count(); ++index) {
      const int64_t group = index / pieces.count();
      Range own = pieces[index % pieces.count()];
      own.first += group * weight_.group_inputs;
      const int64_t first_strand = std::ssize(strands_);
      for (int64_t first = own.first; first < own.end(); first = strands_.back().end()) {
        if (first % alike == 0) {
          first_strands_.push_back(std::ssize(strands_));
        }
        strands_.push_back({first, std::min(own.end() - first, alike - first % alike)});
      }
      const Panels panels(*kernels_, 1, weight_.group_outputs, weight_.taps * own.count, false);
      bands_.push_back(
          {group, own, {first_strand, std::ssize(strands_) - first_strand}, panels, floats});
      floats += panels.floats();
    }
    first_strands_.push_back(std::ssize(strands_));
  }

  Packing packing() const {
    const auto pack = [weight = weight_, bands = bands_](const float* from, float* to, Team& team) {
      const int64_t most = bands[0].panels.count();
      const int64_t values = weight.group_outputs * bands[0].panels.width(0);
      for_each_item(team, std::ssize(bands) * most, values, [&](int64_t item, int /*thread*/) {
        const Band& band = bands[item / most];
        const auto row_of = [&](int64_t row) {
          return weight.output(band.group * weight.group_outputs + row);
        };
        const auto column_of = [&](int64_t column) {
          return weight.input(band.channels.first + column % band.channels.count,
                              column / band.channels.count);
        };
        if (item % most < band.panels.count()) {
          DeformWeight::pack(band.panels, item % most, from, row_of, column_of,
                             to + band.weight_offset);
        }
      });
    };
    return {packing_form("deformed back", {offsets_.sizes.groups, bands_[0].channels.count}),
            bands_.back().weight_offset + bands_.back().panels.floats(), pack};
  }

  void run_band(const Frame& frame, int thread, Range wave, int64_t image, const Band& band) const {
    const int64_t pixels = offsets_.sizes.geometry.input_pixels();
    SampleGradients whole{.pixel_stride = band_stride_};
    if (needs_positions()) {
      float* input = band_input_.in(frame, thread);
      std::fill_n(input, band_stride_, 0.F);
      input_.copy_pixels(*kernels_, input_.at(frame, image, band.channels.first, 0),
                         {input + band_stride_, band_stride_, pixels, band.channels.count});
      whole.input = input + band_stride_;
    }
    if (results_[0]) {
      std::fill_n(input_gradient_.in(frame, thread), (pixels + 1) * band_stride_, 0.F);
      whole.input_gradient = input_gradient_.in(frame, thread) + band_stride_;
    }
    for (int64_t index = 0; index < tiles_.count(); ++index) {
      DeformOffsets::Tile tile(offsets_, frame, thread, image, tiles_[index]);
      whole.samples = multiply(frame, thread, image, band, tiles_[index]);
      float* sums =
          needs_positions() ? image_sums(frame, wave, image) + tiles_[index].first : nullptr;
      propagate(tile, band, whole, sums);
    }
    if (results_[0]) {
      float* planes = frame.at<float>(*results_[0]) +
                      (image * offsets_.sizes.inputs + band.channels.first) * pixels;
      kernels_->transpose(whole.input_gradient, band_stride_,
                          {planes, pixels, band.channels.count, pixels});
    }
  }

  Strip multiply(const Frame& frame, int thread, int64_t image, const Band& band,
                 Range pixels) const {
    const int64_t depth = weight_.group_outputs;
    const float* first = gradient_.at(frame, image, band.group * depth, pixels.first);
    int64_t stride = gradient_.pixel_stride;
    if (!gradient_.has_adjacent_channels()) {
      stride = spread_stride(depth);
      float* copy = tile_gradient_.in(frame, thread);
      gradient_.copy_pixels(*kernels_, first, {copy, stride, pixels.count, depth});
      first = copy;
    }
    std::array<const float*, kMostSamples> rows;
    for (int64_t row = 0; row < pixels.count; ++row) {
      rows[row] = first + row * stride;
    }
    const int64_t columns = round_up(band.panels.columns(), kernels_->lanes);
    float* samples = samples_.in(frame, thread);
    const float* weights = frame.at<const float>(weights_) + band.weight_offset;
    kernels_->multiply({.inputs = rows.data(),
                        .rows = pixels.count,
                        .depth = depth,
                        .weights = weights,
                        .columns = columns,
                        .next_weights = weights,
                        .output = samples,
                        .output_stride = spread_stride(columns)});
    return {samples, spread_stride(columns), pixels.count, columns};
  }

  /// `whole` is for all the band's channels and taps, and `sums` for the image's first strand.
  void propagate(DeformOffsets::Tile& tile, const Band& band, const SampleGradients& whole,
                 float* sums) const {
    const int64_t plane = offsets_.sizes.geometry.output_pixels();
    for (int64_t strand = band.strands.first; strand < band.strands.end(); ++strand) {
      const Range channels = strands_[strand];
      const int64_t column = channels.first - band.channels.first;
      SampleGradients own = whole;
      own.input = whole.input != nullptr ? whole.input + column : nullptr;
      own.input_gradient = results_[0] ? whole.input_gradient + column : nullptr;
      own.samples.columns = channels.count;
      for (int64_t tap = 0; tap < weight_.taps; ++tap) {
        own.samples.data = whole.samples.data + tap * band.channels.count + column;
        if (sums != nullptr) {
          float* first = sums + strand * strand_floats() + tap * 3 * plane;
          own.sums = {first, first + plane, first + 2 * plane};
        }
        offsets_.kernels.propagate(
            tile.corners(channels.first / offsets_.sizes.offset_group_inputs(), tap), own);
      }
    }
  }

  float* image_sums(const Frame& frame, Range wave, int64_t image) const {
    return frame.at<float>(sums_) + (image - wave.first) * std::ssize(strands_) * strand_floats();
  }

  /// For one plane of the mask, and its two of the offsets.
  void join_strands(const Frame& frame, Range wave, int64_t image, int64_t plane) const {
    const int64_t pixels = offsets_.sizes.geometry.output_pixels();
    const int64_t group = plane / weight_.taps;
    const int64_t number = image * offsets_.sizes.offset_groups * weight_.taps + plane;
    const auto join = [&](int64_t component, int64_t count, float* to) {
      const float* sums =
          image_sums(frame, wave, image) + (plane % weight_.taps * 3 + component) * pixels;
      const int64_t first = first_strands_[group];
      kernels_->fold_columns(Fold::sum,
                             {sums + first * strand_floats(), strand_floats(),
                              first_strands_[group + 1] - first, count * pixels},
                             to + number * count * pixels);
    };
    if (results_[1]) {
      join(0, 2, frame.at<float>(*results_[1]));
    }
    if (results_[2]) {
      join(2, 1, frame.at<float>(*results_[2]));
    }
  }

  const Kernels* kernels_;
  DeformOffsets offsets_;
  DeformWeight weight_;
  DeformMaps input_;
  /// The output's.
  DeformMaps gradient_;
  Pieces tiles_;
  Pieces waves_;
  std::vector<Band> bands_;
  /// From pixel to pixel in a task's copies of its band.
  int64_t band_stride_ = 0;
  /// The channels that a band and an offset group have in common.
  std::vector<Range> strands_;
  /// For each offset group, and then the end.
  std::vector<int64_t> first_strands_;
  Address weights_;
  Address sums_;
  /// The gradients of the data, the offsets and the mask.
  std::array<std::optional<Address>, 3> results_;
  ScratchPlan::Part<float> band_input_;
  ScratchPlan::Part<float> input_gradient_;
  ScratchPlan::Part<float> tile_gradient_;
  ScratchPlan::Part<float> samples_;
};

}  // namespace

void lower_deform_data_gradients(Lowering& lowering, const Node& node) {
  StepBuilder step = lowering.start(node);
  Kernel kernel = flushing(DeformDataGradients(lowering, step, node, {}));
  step.finish("deform_conv_data_gradients", std::move(kernel));
}

}  // namespace lamina::cpu
