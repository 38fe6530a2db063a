// Convolution into a row-major result, from the weight as the file has it. It serves where channels
// are too few to fill a vector, and where changing layouts or packing would take most of the time.

#include "backends/cpu/conv.h"
#include "backends/cpu/planar_walk.h"

namespace lamina::cpu {
namespace {

/// The multiply-adds of a task, at most: some tens of microseconds.
constexpr int64_t kPlanarTaskWork = 2'000'000;

Geometry planar_geometry(const Lowering& lowering, const ConvProblem& problem) {
  const Shape& shape = lowering.fact(problem.data).shape;
  if (!is_pixel_for_pixel(problem.geometry) || shape.back() == 1 ||
      !is_dense(shape, lowering.builder.placement(problem.data).strides)) {
    return problem.geometry;
  }
  const int64_t pixels = problem.geometry.input_pixels();
  return {{{{}, {}, {.input = pixels, .output = pixels}}}};
}

PlanarBoxes planar_boxes(const Lowering& lowering, const ConvProblem& problem,
                         const Geometry& geometry) {
  const int64_t work = problem.group_inputs() * geometry.taps() * problem.group_outputs();
  return {geometry, problem.group_inputs(), lowering.kernels.lanes, kPlanarTaskWork / work};
}

void lower_planar_conv(Lowering& lowering, const ConvProblem& problem, int64_t /*variant*/) {
  const Node& node = problem.node;
  StepBuilder step = lowering.start(node);
  const Geometry geometry = planar_geometry(lowering, problem);
  const PlanarBoxes boxes = planar_boxes(lowering, problem, geometry);
  PlanarWalk walk(lowering, step, problem.data, boxes, problem.op.pad_mode, 0);
  const Address weights = step.read(node.inputs[1], lowering.builder.dense(node.inputs[1]));
  const std::optional<Address> bias = read_bias(lowering, step, problem);
  const Shape& shape = lowering.fact(node.outputs[0]).shape;
  // A row for each channel of each image, and a column for each pixel.
  Finisher finisher = FinisherBuilder(lowering, step, {shape, row_major(shape.size()), 1, 2})
                          .finish(node.epilogue, false);
  const Address output =
      step.write(node.outputs[0], lowering.builder.allocate(node.outputs[0], dense_strides(shape)));

  // Threads that would find no box share out the channels of one.
  const int64_t channels = problem.group_outputs();
  const int64_t shares =
      lowering.builder.threads() / (problem.batch * problem.groups * boxes.count());
  const Pieces ranges(channels, divide_up(channels, std::max<int64_t>(shares, 1)), 32);
  step.finish(
      "conv_planar",
      flushing([=, walk = std::move(walk), finisher = std::move(finisher),
                outputs = problem.outputs, pixels = geometry.output_pixels(),
                convolve = planar_kernels(lowering.kernels.isa).convolve](const Frame& frame) {
        walk(frame, ranges.count(), [&](PlanarLine& line, const PlanarWalk::Place& place) {
          const Range range = ranges[place.repeat];
          const int64_t channel = place.group * channels + range.first;
          const int64_t row = place.image * outputs + channel;
          line.output = frame.at<float>(output) + row * pixels + place.pixel;
          convolve(line,
                   {frame.at<const float>(weights) + channel * std::ssize(line.offsets),
                    bias ? frame.at<const float>(*bias) + channel : nullptr, range.count, pixels});
          if (finisher.has_rest()) {
            finisher.run_rest(frame, {line.output, pixels, range.count, line.count}, row,
                              place.pixel);
          }
        });
      }));
}

}  // namespace

void offer_planar(const Lowering& lowering, const ConvProblem& problem, ConvChoice& best) {
  if (problem.op.transposed) {
    return;
  }
  // Cycles for each value whose channels are moved last or back, and for each line and each copy
  // of some lines.
  constexpr double kTransposeCycles = 1.2;
  constexpr double kLineCycles = 50;
  constexpr double kCopyCycles = 60;
  const Fact& input = lowering.fact(problem.data);
  const ValueId result = problem.node.outputs[0];
  const Strides strides = lowering.builder.placement(problem.data).strides;

  // The other kernels' costs leave out these changes of layout, so they count in this one's favour.
  double cycles = 0;
  if (!pixel_stride(input.shape, strides)) {
    cycles -= kTransposeCycles * static_cast<double>(input.size());
  }
  if (problem.outputs > 1 && problem.geometry.output_pixels() > 1) {
    const bool is_output = std::ranges::count(lowering.builder.graph().outputs, result) > 0;
    cycles += (is_output ? -kTransposeCycles : 2 * kTransposeCycles) *
              static_cast<double>(lowering.fact(result).size());
  }
  const Geometry geometry = planar_geometry(lowering, problem);
  const WindowAxis& width = geometry.width();
  const int64_t lines = problem.batch * problem.groups * geometry.output_pixels() / width.output;
  const int64_t channels = problem.group_outputs();
  const int64_t vectors = divide_up(width.output, lowering.kernels.lanes);
  const int64_t tiles =
      channels < 3 ? channels * round_up(vectors, 4) : round_up(channels, 4) * vectors;
  const auto depth = static_cast<double>(problem.group_inputs() * geometry.taps());
  cycles += static_cast<double>(lines) *
            (kLineCycles +
             static_cast<double>(tiles) * (depth * (channels < 3 || vectors < 3 ? 0.8 : 0.58) + 2));
  if (cycles >= best.cycles) {
    return;
  }
  const PlanarBoxes boxes = planar_boxes(lowering, problem, geometry);
  if (boxes.fits()) {
    const int64_t step = width.stride * strides.back();
    const double copying =
        static_cast<double>(boxes.floats()) * (step == 1 || step == 2 ? 0.3 : 1.2) +
        kCopyCycles *
            static_cast<double>(problem.group_inputs() * geometry.depth().kernel * width.stride);
    best.consider(
        {cycles + static_cast<double>(problem.batch * problem.groups * boxes.count()) * copying,
         lower_planar_conv});
  }
}

}  // namespace lamina::cpu
