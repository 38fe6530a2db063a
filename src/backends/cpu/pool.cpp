// MaxPool and AveragePool.

#include "ops/pool.h"

#include "backends/cpu/kernels/window.h"
#include "backends/cpu/planar_walk.h"
#include "backends/cpu/taps.h"
#include "backends/cpu/window_walk.h"

namespace lamina::cpu {
namespace {

bool has_indices(const Node& node) {
  return node.outputs.size() > 1 && node.outputs[1] != kNoValue;
}

/// An average's divisor along one axis.
int64_t counted_taps(const WindowAxis& axis, int64_t output, bool count_padding) {
  return count_padding ? padded_taps(axis, output)
                       : taps_within(axis, output, 0, axis.input).count();
}

void lower_pool_with_indices(Lowering& lowering, const Node& node, const Geometry& geometry) {
  StepBuilder step = lowering.start(node);
  const WindowWalk walk(lowering, step, node, geometry);
  const ValueId id = node.outputs[1];
  const Shape& shape = lowering.fact(id).shape;
  const bool is_planar = lowering.free_order(id, channels_last(shape.size()))[1] == 1;
  const Address output = step.write(
      id,
      lowering.builder.allocate(
          id, is_planar ? dense_strides(shape) : strides_in(shape, channels_last(shape.size()))));

  const WindowAxis depth = geometry.depth();
  const WindowAxis height = geometry.height();
  const int64_t width = geometry.width().input;
  const auto pitches = operator_as<Pool>(node)->column_major
                           ? std::array<int64_t, 3>{1, depth.input, depth.input * height.input}
                           : std::array<int64_t, 3>{height.input * width, width, 1};
  const int64_t channels = shape[1];
  const int64_t pixels = geometry.output_pixels();
  const WindowIndices common{
      .steps = {pitches[0] * depth.dilation, pitches[1] * height.dilation, pitches[2]},
      .height_taps = height.kernel,
      .plane_cells = geometry.input_pixels(),
      .pixel_stride = is_planar ? 1 : channels,
      .channel_stride = is_planar ? pixels : 1};
  const IndexedMaxPool pool = indexed_max_pool(lowering.kernels.isa);
  step.finish("max_pool_with_indices", flushing([=](const Frame& frame) {
                walk(frame, [&](const WindowLine& line, const WindowWalk::Place& place) {
                  WindowIndices indices = common;
                  indices.first_cell = depth.position(place.z, 0) * pitches[0] +
                                       height.position(place.y, 0) * pitches[1];
                  indices.first_plane = place.pixel / pixels * channels;
                  indices.output = frame.at<int64_t>(output) + indices.first_plane * pixels +
                                   place.pixel % pixels * indices.pixel_stride;
                  pool(line, indices);
                });
              }));
}

/// Corrects the averages at the ends of a line, which were divided by the whole kernel.
void rescale_ends(const PlanarLine& line, const WindowAxis& width, int64_t first,
                  bool count_padding) {
  const auto rescale = [&](int64_t x) {
    const int64_t taps = counted_taps(width, first + x, count_padding);
    line.output[x] *=
        static_cast<float>(width.kernel) / static_cast<float>(std::max<int64_t>(taps, 1));
    return taps < width.kernel;
  };
  int64_t begin = 0;
  while (begin < line.count && rescale(begin)) {
    ++begin;
  }
  int64_t end = line.count;
  while (end > begin && rescale(end - 1)) {
    --end;
  }
}

void lower_planar_pool(Lowering& lowering, const Node& node, const Geometry& geometry,
                       const PlanarBoxes& boxes) {
  StepBuilder step = lowering.start(node);
  const Pool& op = *operator_as<Pool>(node);
  const bool is_maximum = op.kind == Pool::Kind::maximum;
  PlanarWalk walk(lowering, step, node.inputs[0], boxes, PadMode::constant,
                  is_maximum ? -std::numeric_limits<float>::infinity() : 0);
  const Shape& shape = lowering.fact(node.outputs[0]).shape;
  const Address output =
      step.write(node.outputs[0], lowering.builder.allocate(node.outputs[0], dense_strides(shape)));
  const PlanarKernels kernels = planar_kernels(lowering.kernels.isa);
  step.finish(is_maximum ? "max_pool_planar" : "average_pool_planar",
              flushing([=, walk = std::move(walk), channels = shape[1],
                        padding = op.count_include_pad](const Frame& frame) {
                walk(frame, 1, [&](PlanarLine& line, const PlanarWalk::Place& place) {
                  line.output = frame.at<float>(output) + place.pixel +
                                (place.image * channels + place.group) * geometry.output_pixels();
                  if (is_maximum) {
                    kernels.maximum(line);
                    return;
                  }
                  const int64_t divisor = counted_taps(geometry.depth(), place.z, padding) *
                                          counted_taps(geometry.height(), place.y, padding) *
                                          geometry.width().kernel;
                  kernels.scaled_sum(line, 1 / static_cast<float>(std::max<int64_t>(divisor, 1)));
                  rescale_ends(line, geometry.width(), place.x, padding);
                });
              }));
}

/// Whether lanes had better run along the lines: the channels are few, or do not lie last yet.
bool suits_planar_pool(Lowering& lowering, const Node& node, const Geometry& geometry) {
  const Shape& shape = lowering.fact(node.inputs[0]).shape;
  const Strides strides = lowering.builder.placement(node.inputs[0]).strides;
  return geometry.width().output >= 12 && (shape[1] * 4 <= lowering.kernels.lanes ||
                                           (strides.back() == 1 && !pixel_stride(shape, strides)));
}

}  // namespace

bool takes_pool(const Node& node, const Facts& facts) {
  const Fact& input = facts[node.inputs[0]];
  if (input.dtype != DType::float32 || input.size() == 0) {
    return false;
  }
  // The kernel visits each row of the window, padding too, and no weight bounds their number.
  constexpr int64_t kMostRows = 1 << 16;
  const Geometry geometry = operator_as<Pool>(node)->geometry(ArgumentList(facts, node.inputs));
  return geometry.depth().kernel <= kMostRows / geometry.height().kernel &&
         (!has_indices(node) || geometry.input_pixels() <= std::numeric_limits<int32_t>::max());
}

void lower_pool(Lowering& lowering, const Node& node) {
  const Pool& op = *operator_as<Pool>(node);
  const Geometry geometry = op.geometry(lowering.arguments(node));
  if (has_indices(node)) {
    lower_pool_with_indices(lowering, node, geometry);
    return;
  }
  if (suits_planar_pool(lowering, node, geometry)) {
    if (const PlanarBoxes boxes(geometry, 1, lowering.kernels.lanes, kTaskValues); boxes.fits()) {
      lower_planar_pool(lowering, node, geometry, boxes);
      return;
    }
  }
  StepBuilder step = lowering.start(node);
  const WindowWalk walk(lowering, step, node, geometry);
  if (op.kind == Pool::Kind::maximum) {
    step.finish("max_pool", flushing([walk, pool = lowering.kernels.max_pool](const Frame& frame) {
                  walk(frame,
                       [&](const WindowLine& line, const WindowWalk::Place&) { pool(line); });
                }));
    return;
  }
  step.finish("average_pool", flushing([=, padding = op.count_include_pad,
                                        pool = lowering.kernels.average_pool](const Frame& frame) {
                walk(frame, [&](const WindowLine& line, const WindowWalk::Place& place) {
                  pool(line,
                       counted_taps(geometry.depth(), place.z, padding) *
                           counted_taps(geometry.height(), place.y, padding),
                       padding);
                });
              }));
}

}  // namespace lamina::cpu
