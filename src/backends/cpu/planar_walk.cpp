#include "backends/cpu/planar_walk.h"

namespace lamina::cpu {

PlanarBoxes::PlanarBoxes(const Geometry& geometry, int64_t channels, int64_t lanes,
                         int64_t most_outputs)
    : geometry_(geometry), channels_(channels) {
  // A box should stay in the first-level cache, and must stay in the second.
  constexpr double kWantedFloats = 6000;
  constexpr double kMostFloats = 100'000;
  const WindowAxis& width = geometry.width();
  remainders_ = std::min(width.stride, (width.kernel - 1) * width.dilation + 1);
  // The widths of all register tiles divide this.
  const int64_t unit = lanes * (channels > 1 ? 3 : 24);
  std::array<int64_t, 3> sizes{1, 1, std::min(width.output, unit)};
  const auto floats_for = [&](const std::array<int64_t, 3>& box) {
    return static_cast<double>(channels * remainders_) * static_cast<double>(span(0, box[0])) *
           static_cast<double>(span(1, box[1])) * static_cast<double>(span(2, box[2]));
  };
  fits_ = floats_for(sizes) <= kMostFloats;
  if (!fits_) {
    return;
  }
  const double limit = std::clamp(4 * floats_for(sizes), kWantedFloats, kMostFloats);
  for (size_t axis = 3; axis-- > 0;) {
    const int64_t output = geometry.axes[axis].output;
    while (sizes[axis] < output && sizes[0] * sizes[1] * sizes[2] < most_outputs) {
      std::array<int64_t, 3> grown = sizes;
      grown[axis] = std::min(2 * sizes[axis], output);
      if (floats_for(grown) > limit) {
        break;
      }
      sizes = grown;
    }
    pieces_[axis] = Pieces(output, sizes[axis], axis == 2 && sizes[axis] < output ? unit : 1);
    spans_[axis] = span(axis, pieces_[axis].size());
  }
  pitches_[2] = round_up(spans_[2], lanes);
  pitches_[1] = remainders_ * pitches_[2];
  pitches_[0] = spans_[1] * pitches_[1];
}

int64_t PlanarBoxes::span(size_t axis, int64_t outputs) const {
  const WindowAxis& along = geometry_.axes[axis];
  const int64_t reach = (along.kernel - 1) * along.dilation;
  return axis == 2 ? outputs + reach / along.stride : (outputs - 1) * along.stride + reach + 1;
}

PlanarWalk::PlanarWalk(Lowering& lowering, StepBuilder& step, ValueId input,
                       const PlanarBoxes& boxes, PadMode pad_mode, float filler)
    : boxes_(boxes),
      gather_(planar_kernels(lowering.kernels.isa).gather),
      pad_mode_(pad_mode),
      filler_(filler),
      batch_(lowering.fact(input).shape[0]),
      groups_(lowering.fact(input).shape[1] / boxes.channels_) {
  const Placement placement = lowering.builder.placement(input);
  input_ = step.read(input, placement);
  image_stride_ = placement.strides[0];
  channel_stride_ = placement.strides[1];
  // Where the geometry has all pixels in one line, the last axis gives their distance.
  std::copy_backward(placement.strides.begin() + 2, placement.strides.end(), strides_.end());

  const auto& [depth, height, width] = boxes.geometry_.axes;
  const std::array kernel{boxes.channels_, depth.kernel, height.kernel, width.kernel};
  offsets_.reserve(element_count(kernel));
  std::array<int64_t, 4> tap{};
  do {
    const int64_t x = tap[3] * width.dilation;
    offsets_.push_back(static_cast<int32_t>(
        (tap[0] * boxes.spans_[0] + tap[1] * depth.dilation) * boxes.pitches_[0] +
        tap[2] * height.dilation * boxes.pitches_[1] + x % width.stride * boxes.pitches_[2] +
        x / width.stride));
  } while (next_index(tap, kernel));
  step.need_scratch((boxes.floats() + PlanarLine::kOverreach * lowering.kernels.lanes) *
                    sizeof(float));
}

/// One remainder of some lines of the input. `plane` is null if it is padding.
void PlanarWalk::copy_lines(const float* plane, Range rows, int64_t first_x,
                            const Block& to) const {
  const WindowAxis& height = boxes_.geometry_.height();
  const WindowAxis& width = boxes_.geometry_.width();
  const auto columns_before = [&](int64_t x) {
    return std::min(divide_up(std::max<int64_t>(x - first_x, 0), width.stride), to.columns);
  };
  const int64_t begin = columns_before(0);
  const int64_t end = columns_before(width.input);
  for (int64_t row = 0, count = 1; row < rows.count; row += count) {
    const int64_t y = source_index(rows.first + row, height.input, pad_mode_);
    float* lines = to.data + row * to.stride;
    count = y >= 0 && y == rows.first + row ? std::min(rows.count - row, height.input - y) : 1;
    if (plane == nullptr || y < 0) {
      for (int64_t line = 0; line < count; ++line) {
        std::fill_n(lines + line * to.stride, to.columns, filler_);
      }
      continue;
    }
    const float* from = plane + y * strides_[1];
    gather_(from + (first_x + begin * width.stride) * strides_[2], strides_[1],
            width.stride * strides_[2], {lines + begin, to.stride, count, end - begin});
    for (const Range border : {Range{0, begin}, Range{end, to.columns - end}}) {
      for (int64_t column = border.first; column < border.end(); ++column) {
        const int64_t x = source_index(first_x + column * width.stride, width.input, pad_mode_);
        for (int64_t line = 0; line < count; ++line) {
          lines[line * to.stride + column] =
              x < 0 ? filler_ : from[line * strides_[1] + x * strides_[2]];
        }
      }
    }
  }
}

void PlanarWalk::copy_box(const float* from, const std::array<Range, 3>& box, float* to) const {
  const auto& [depth, height, width] = boxes_.geometry_.axes;
  const Range rows{height.position(box[1].first, 0), boxes_.span(1, box[1].count)};
  const int64_t columns = boxes_.span(2, box[2].count);
  for (int64_t plane = 0; plane < boxes_.span(0, box[0].count); ++plane) {
    const int64_t z = source_index(depth.position(box[0].first, 0) + plane, depth.input, pad_mode_);
    for (int64_t channel = 0; channel < boxes_.channels_; ++channel) {
      float* lines = to + (channel * boxes_.spans_[0] + plane) * boxes_.pitches_[0];
      for (int64_t remainder = 0; remainder < boxes_.remainders_; ++remainder) {
        copy_lines(
            z < 0 ? nullptr : from + channel * channel_stride_ + z * strides_[0], rows,
            width.position(box[2].first, 0) + remainder,
            {lines + remainder * boxes_.pitches_[2], boxes_.pitches_[1], rows.count, columns});
      }
    }
  }
}

void PlanarWalk::operator()(const Frame& frame, int64_t repeats,
                            FunctionRef<void(PlanarLine&, const Place&)> work) const {
  const int64_t items = batch_ * groups_ * boxes_.count() * repeats;
  const int64_t values = repeats > 1 ? kTaskValues : boxes_.floats();
  for_each_item(frame.team, items, values, [&](int64_t item, int thread) {
    const auto& [depth, height, width] = boxes_.geometry_.axes;
    Place place{.repeat = item % repeats};
    item /= repeats;
    std::array<Range, 3> box;
    for (size_t axis = 3; axis-- > 0;) {
      box[axis] = boxes_.pieces_[axis][item % boxes_.pieces_[axis].count()];
      item /= boxes_.pieces_[axis].count();
    }
    place.image = item / groups_;
    place.group = item % groups_;
    place.x = box[2].first;
    auto* copy = frame.scratch<float>(thread);
    copy_box(frame.at<const float>(input_) + place.image * image_stride_ +
                 place.group * boxes_.channels_ * channel_stride_,
             box, copy);
    PlanarLine line{.offsets = offsets_, .count = box[2].count};
    for (place.z = box[0].first; place.z < box[0].end(); ++place.z) {
      for (place.y = box[1].first; place.y < box[1].end(); ++place.y) {
        place.pixel = (place.z * height.output + place.y) * width.output + place.x;
        line.input = copy + (place.z - box[0].first) * depth.stride * boxes_.pitches_[0] +
                     (place.y - box[1].first) * height.stride * boxes_.pitches_[1];
        work(line, place);
      }
    }
  });
}

}  // namespace lamina::cpu
