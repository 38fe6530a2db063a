#include "backends/cpu/quantized_windows.h"

#include "backends/cpu/conv.h"

namespace lamina::cpu {

ByteWindows::ByteWindows(Lowering& lowering, StepBuilder& step, ValueId image,
                         const Geometry& geometry)
    : geometry_(geometry),
      batch_(lowering.fact(image).shape[0]),
      channels_(lowering.fact(image).shape[1]),
      is_signed_(lowering.fact(image).dtype == DType::int8),
      input_(lowering.read_pixels(step, image)) {
  if (is_pixel_for_pixel(geometry)) {
    become_one_line(rows());
  }
}

ByteWindows::ByteWindows(Lowering& lowering, StepBuilder& step, ValueId matrices)
    : channels_(lowering.fact(matrices).shape.back()),
      is_signed_(lowering.fact(matrices).dtype == DType::int8),
      input_{step.read(matrices, lowering.builder.dense(matrices)), channels_} {
  become_one_line(lowering.fact(matrices).size() / channels_);
}

void ByteWindows::become_one_line(int64_t rows) {
  geometry_ = {{{{}, {}, {.input = rows, .output = rows}}}};
  batch_ = 1;
  is_plain_ = true;
}

void ByteWindows::visit(const Frame& frame, int thread, Range rows,
                        FunctionRef<void(int64_t, const ByteWindow&)> work) const {
  const auto [depth, height, width] = geometry_.axes;
  const auto inside = [](const WindowAxis& axis, int64_t position) {
    return position >= 0 && position < axis.input;
  };
  // One past the last output whose last tap is not beyond the line.
  const int64_t inner_end = divide_up(
      std::max<int64_t>(width.input - width.position(0, width.kernel - 1), 0), width.stride);
  const auto* input = frame.at<const uint8_t>(input_.address);
  auto* table = frame.scratch<const uint8_t*>(thread);
  int64_t x = rows.first % width.output;
  const int64_t first_line = rows.first / width.output;
  std::array<int64_t, 3> line = {first_line / height.output / depth.output,
                                 first_line / height.output % depth.output,
                                 first_line % height.output};
  for (int64_t row = 0; row < rows.count;) {
    const bool is_inner = width.position(x, 0) >= 0 && x < inner_end;
    const int64_t count =
        is_inner ? std::min(std::min(inner_end, width.output) - x, rows.count - row) : 1;
    const uint8_t** tap = table;
    for (int64_t depth_tap = 0; depth_tap < depth.kernel; ++depth_tap) {
      const int64_t z = depth.position(line[1], depth_tap);
      for (int64_t height_tap = 0; height_tap < height.kernel; ++height_tap) {
        const int64_t y = height.position(line[2], height_tap);
        if (!inside(depth, z) || !inside(height, y)) {
          tap = std::fill_n(tap, width.kernel, nullptr);
          continue;
        }
        const int64_t start = ((line[0] * depth.input + z) * height.input + y) * width.input;
        for (int64_t width_tap = 0; width_tap < width.kernel; ++width_tap) {
          const int64_t position = width.position(x, width_tap);
          *tap++ = inside(width, position) ? input + (start + position) * input_.stride : nullptr;
        }
      }
    }
    work(row, {table, tap - table, width.stride * input_.stride, count, channels_, is_signed_});
    row += count;
    x += count;
    if (x == width.output) {
      x = 0;
      next_index(line, std::array{batch_, depth.output, height.output});
    }
  }
}

}  // namespace lamina::cpu
