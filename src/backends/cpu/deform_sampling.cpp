#include "backends/cpu/deform_sampling.h"

namespace lamina::cpu {

DeformMaps::DeformMaps(Lowering& lowering, StepBuilder& step, ValueId id,
                       FunctionRef<bool(const DeformMaps&)> needed) {
  const Shape& shape = lowering.fact(id).shape;
  const auto adopt = [&](const Strides& strides) {
    const std::optional<int64_t> joint = joint_stride(shape, strides, std::array{2, 3});
    image_stride = strides[0];
    channel_stride = shape[1] > 1 ? strides[1] : 1;
    pixel_stride = joint.value_or(0);
    return joint && needed(*this);
  };
  const Placement placement = lowering.builder.laid_out(id, adopt, dense_strides(shape));
  adopt(placement.strides);
  address = step.read(id, placement);
}

void DeformMaps::copy_pixels(const Kernels& kernels, const float* from, const Block& to) const {
  if (!has_adjacent_channels()) {
    kernels.transpose(from, channel_stride, to);
    return;
  }
  for (int64_t row = 0; row < to.rows; ++row) {
    std::copy_n(from + row * pixel_stride, to.columns, to.data + row * to.stride);
  }
}

DeformOffsets::DeformOffsets(Lowering& lowering, StepBuilder& step, const Node& node,
                             ScratchPlan& scratch)
    : sizes(operator_as<DeformOperator>(node)->sizes(lowering.arguments(node))),
      kernels(bilinear_kernels(lowering.kernels.isa)),
      kept_(scratch.add<Corners>(std::min(sizes.geometry.taps(), Tile::kKeptTaps))) {
  const auto any = [](const DeformMaps& /*maps*/) { return true; };
  offsets_ = DeformMaps(lowering, step, node.inputs[2], any);
  if (const ValueId id = node.input(operator_as<DeformOperator>(node)->mask_input);
      id != kNoValue) {
    mask_ = DeformMaps(lowering, step, id, any);
  }
}

DeformOffsets::Tile::Tile(const DeformOffsets& offsets, const Frame& frame, int thread,
                          int64_t image, Range pixels)
    : offsets_(offsets),
      frame_(frame),
      image_(image),
      pixels_(pixels),
      kept_(offsets.kept_.in(frame, thread)) {
  planes_.fill(-1);
  const WindowAxis& height = offsets.sizes.geometry.height();
  const WindowAxis& width = offsets.sizes.geometry.width();
  int64_t line = pixels.first / width.output;
  int64_t column = pixels.first % width.output;
  for (int64_t index = 0; index < pixels.count; ++index) {
    lines_[index] = static_cast<int32_t>(height.position(line, 0));
    columns_[index] = static_cast<int32_t>(width.position(column, 0));
    if (++column == width.output) {
      column = 0;
      ++line;
    }
  }
}

const Corners& DeformOffsets::Tile::corners(int64_t offset_group, int64_t tap) {
  const Geometry& geometry = offsets_.sizes.geometry;
  const int64_t plane = offset_group * geometry.taps() + tap;
  Corners& found = kept_[tap % kKeptTaps];
  if (std::exchange(planes_[tap % kKeptTaps], plane) == plane) {
    return found;
  }
  const auto along = [&](const WindowAxis& axis, const int32_t* origins, int64_t index,
                         int64_t channel) {
    return DeformedAxis{origins, static_cast<int32_t>(index * axis.dilation),
                        offsets_.offsets_.at(frame_, image_, channel, pixels_.first),
                        offsets_.offsets_.pixel_stride, static_cast<int32_t>(axis.input)};
  };
  const WindowAxis& width = geometry.width();
  DeformedTap deformed{
      .vertical = along(geometry.height(), lines_.data(), tap / width.kernel, 2 * plane),
      .horizontal = along(width, columns_.data(), tap % width.kernel, 2 * plane + 1),
      .count = pixels_.count};
  if (const std::optional<DeformMaps>& mask = offsets_.mask_) {
    deformed.mask = mask->at(frame_, image_, plane, pixels_.first);
    deformed.mask_stride = mask->pixel_stride;
  }
  offsets_.kernels.locate(deformed, found);
  return found;
}

void DeformOffsets::Tile::sample(const SampledImage& image, Range channels, int64_t first,
                                 const Block& to) {
  const int64_t alike = offsets_.sizes.offset_group_inputs();
  for (int64_t done = 0; done < to.columns;) {
    const int64_t channel = channels.first + (first + done) % channels.count;
    const int64_t count =
        std::min({to.columns - done, channels.end() - channel, alike - channel % alike});
    offsets_.kernels.sample(corners(channel / alike, (first + done) / channels.count),
                            {image.data + channel, image.stride, image.zeros},
                            {to.data + done, to.stride, to.rows, count});
    done += count;
  }
}

DeformImages::DeformImages(Lowering& lowering, StepBuilder& step, const Node& node)
    : kernels_(&lowering.kernels),
      input_(lowering, step, node.inputs[0],
             [](const DeformMaps& maps) { return maps.has_unit_stride(); }) {
  // A wave stays in the last level of cache, and is long enough that waiting for its end is cheap.
  constexpr int64_t kWaveFloats = 1 << 20;
  const Shape& shape = lowering.fact(node.inputs[0]).shape;
  channels_ = shape[1];
  pixels_ = shape[2] * shape[3];
  waves_ = Pieces(shape[0], kWaveFloats / (channels_ * pixels_));
  zeros_ = lowering.zeros(step, channels_ * sizeof(float));
  if (!input_.has_adjacent_channels()) {
    copy_ =
        step.use(lowering.builder.temporary(waves_.size() * pixels_ * channels_ * sizeof(float)));
  }
}

void DeformImages::start(const Frame& frame, Range wave) const {
  if (input_.has_adjacent_channels()) {
    return;
  }
  const Pieces runs(pixels_, kTaskValues / channels_, 64);
  frame.team.parallel(wave.count * runs.count(), [&](int64_t task, int /*thread*/) {
    const int64_t image = task / runs.count();
    const Range run = runs[task % runs.count()];
    float* to = frame.at<float>(copy_) + (image * pixels_ + run.first) * channels_;
    input_.copy_pixels(*kernels_, input_.at(frame, wave.first + image, 0, run.first),
                       {to, channels_, run.count, channels_});
  });
}

SampledImage DeformImages::image(const Frame& frame, Range wave, int64_t number) const {
  const auto* zeros = frame.at<const float>(zeros_);
  if (input_.has_adjacent_channels()) {
    return {input_.at(frame, number, 0, 0), input_.pixel_stride, zeros};
  }
  return {frame.at<const float>(copy_) + (number - wave.first) * pixels_ * channels_, channels_,
          zeros};
}

}  // namespace lamina::cpu
