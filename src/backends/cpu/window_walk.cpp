#include "backends/cpu/window_walk.h"

namespace lamina::cpu {
namespace {

/// The kernels take eight outputs at a time, which lie a dilation apart unless that is vast.
int64_t piece_unit(const WindowAxis& width) {
  constexpr int64_t kWidestComb = 16;
  return 8 * (width.stride == 1 && width.dilation <= kWidestComb ? width.dilation : 1);
}

}  // namespace

WindowWalk::WindowWalk(Lowering& lowering, StepBuilder& step, const Node& node,
                       const Geometry& geometry)
    : geometry_(geometry),
      batch_(lowering.fact(node.inputs[0]).shape[0]),
      channels_(lowering.fact(node.inputs[0]).shape[1]),
      input_(lowering.read_pixels(step, node.inputs[0])),
      pieces_(geometry.width().output, kTaskValues / pixel_values(), piece_unit(geometry.width())) {
  if (node.outputs[0] != kNoValue) {
    output_ = lowering.write_pixels(step, node.outputs[0]);
  } else {
    const int64_t floats = batch_ * geometry.output_pixels() * channels_;
    output_ = {step.use(lowering.builder.temporary(floats * sizeof(float))), channels_};
  }
  const int64_t input_bytes = lowering.fact(node.inputs[0]).size() * sizeof(float);
  if (input_bytes > lowering.processor.level2_bytes / 2 && input_.stride == channels_) {
    new_lines_ = std::min(geometry.height().stride, geometry.height().kernel);
  }
  step.need_scratch(geometry.depth().kernel * geometry.height().kernel * sizeof(float*));
}

void WindowWalk::operator()(const Frame& frame,
                            FunctionRef<void(const WindowLine&, const Place&)> work) const {
  const WindowAxis& depth = geometry_.depth();
  const WindowAxis& height = geometry_.height();
  const WindowAxis& width = geometry_.width();
  const int64_t items = batch_ * depth.output * height.output * pieces_.count();
  const int64_t values = pieces_[0].count * pixel_values();
  for_each_item(frame.team, items, values, [&](int64_t item, int thread) {
    const int64_t line = item / pieces_.count();
    const Range piece = pieces_[item % pieces_.count()];
    const Place place{line / height.output % depth.output, line % height.output,
                      line * width.output + piece.first};
    const int64_t image = line / (height.output * depth.output);
    auto* lines = frame.scratch<const float*>(thread);
    int64_t count = 0;
    for (int64_t depth_tap = 0; depth_tap < depth.kernel; ++depth_tap) {
      for (int64_t height_tap = 0; height_tap < height.kernel; ++height_tap) {
        const int64_t z = depth.position(place.z, depth_tap);
        const int64_t y = height.position(place.y, height_tap);
        const bool inside = z >= 0 && z < depth.input && y >= 0 && y < height.input;
        lines[count++] = inside ? frame.at<const float>(input_.address) +
                                      ((image * depth.input + z) * height.input + y) * width.input *
                                          input_.stride
                                : nullptr;
      }
    }
    work({lines, count, input_.stride, width, piece.first, piece.count, channels_,
          frame.at<float>(output_.address) + place.pixel * output_.stride, output_.stride,
          new_lines_},
         place);
  });
}

}  // namespace lamina::cpu
