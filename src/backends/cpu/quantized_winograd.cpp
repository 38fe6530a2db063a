// 3x3 convolutions of bytes by F(2x2, 3x3), which needs 16 products for each 36. With the weights'
// transform doubled along each axis, everything is an integer and the operands fit 16 bits, so the
// sums are exact.

#include "backends/cpu/quantized_finisher.h"
#include "backends/cpu/quantized_windows.h"

namespace lamina::cpu {
namespace {

constexpr int64_t kBytePositions = 16;

/// The same window, over tiles in place of pixels.
Geometry byte_tiles(Geometry geometry) {
  for (WindowAxis& axis : std::span(geometry.axes).last(2)) {
    axis.output = divide_up(axis.output, 2);
    axis.kernel = 4;
    axis.stride = 2;
  }
  return geometry;
}

class ByteWinograd {
 public:
  ByteWinograd(Lowering& lowering, StepBuilder& step, const Node& node, const Geometry& geometry)
      : kernels_(&quantized_kernels(lowering.kernels.isa)),
        height_(geometry.height().output),
        width_(geometry.width().output),
        windows_(lowering, step, node.inputs[0], byte_tiles(geometry)),
        zero_(lowering, step, input_for(node, ProductRole::x_zero)),
        finisher_(lowering, step, node),
        lanes_(lowering.kernels.lanes),
        columns_(lowering.fact(node.outputs[0]).shape[1]),
        steps_(divide_up(windows_.channels(), 2)),
        input_stride_((divide_up(windows_.channels(), 32) | 1) * 32),
        tiles_(windows_.rows(), kMostTiles, 3) {
    const int threads = lowering.builder.threads();
    const int64_t ranges = threads > 1 ? divide_up(2 * threads, tiles_.count()) : 1;
    ranges_ = Pieces(columns_, divide_up(columns_, ranges), kColumns);

    const Graph& graph = lowering.builder.graph();
    const Tensor weight = graph.constant(input_for(node, ProductRole::w));
    const Tensor zeros = graph.constant(input_for(node, ProductRole::w_zero));
    weights_ = lowering.prepared(
        step, weight, "winograd less " + std::to_string(reinterpret_cast<uintptr_t>(zeros.data())),
        panel_offset(round_up(columns_, lanes_), 0), [&](void* to, Team& team) {
          team.parallel(divide_up(columns_, kernels_->panel_columns), [&](int64_t panel, int) {
            pack(weight, zeros, panel * kernels_->panel_columns, static_cast<std::byte*>(to));
          });
        });
    step.need_scratch(windows_.table_bytes() + kSumValues * sizeof(int32_t) +
                      kBytePositions * input_position() * sizeof(int16_t));
  }

  void operator()(const Frame& frame) const {
    frame.team.parallel(tiles_.count() * ranges_.count(), [&](int64_t task, int thread) {
      const Range tiles = tiles_[task / ranges_.count()];
      const Range range = ranges_[task % ranges_.count()];
      int32_t* sums = frame.scratch<int32_t>(thread) + windows_.table_bytes() / sizeof(int32_t);
      auto* inputs = reinterpret_cast<int16_t*>(sums + kSumValues);
      windows_.visit(frame, thread, tiles, [&](int64_t tile, const ByteWindow& window) {
        kernels_->winograd_input(window, zero_.zero(frame), inputs + tile * input_stride_,
                                 input_stride_, input_position());
      });
      for (int64_t column = range.first; column < range.end(); column += kColumns) {
        const Sums block{sums, kColumns, tiles.count, std::min(kColumns, range.end() - column)};
        multiply(frame, inputs, column, block);
        finish(frame, tiles, column, block);
      }
    });
  }

 private:
  static constexpr int64_t kMostTiles = 30;
  static constexpr int64_t kColumns = 64;
  /// A cache line more than it needs, so that the positions fall into different sets.
  static constexpr int64_t kSumPosition = kMostTiles * kColumns + 16;
  /// The positions, two lines of the result, and room for one in floats.
  static constexpr int64_t kSumValues = (kBytePositions + 6) * kSumPosition;

  int64_t input_position() const { return (tiles_.size() | 1) * input_stride_; }

  int64_t panel_width(int64_t column) const {
    return std::min(kernels_->panel_columns, round_up(columns_, lanes_) - column);
  }

  /// In bytes. The positions of a panel follow each other.
  int64_t panel_offset(int64_t column, int64_t position) const {
    return 4 * (1 + steps_) * (column * kBytePositions + position * panel_width(column));
  }

  /// The panels' sums of weights stay zero, since the inputs' transform takes off the zero point.
  void pack(const Tensor& weight, const Tensor& zeros, int64_t first, std::byte* to) const {
    const auto value = [](const Tensor& bytes) {
      const int flip = bytes && bytes.dtype() == DType::int8 ? 0x80 : 0;
      return [flip, data = static_cast<const uint8_t*>(bytes.data())](int64_t index) {
        return (data[index] ^ flip) - flip;
      };
    };
    const auto weight_at = value(weight);
    const int64_t width = panel_width(first);
    const int64_t count = std::min(width, columns_ - first);
    std::array<int, QuantizedKernels::kWidestPanel> zero_points{};
    for (int64_t column = 0; zeros && column < count; ++column) {
      zero_points[column] = value(zeros)(zeros.size() > 1 ? first + column : 0);
    }
    const int64_t position_size = 2 * (1 + steps_) * width;
    auto* panel = reinterpret_cast<int16_t*>(to + panel_offset(first, 0));
    for (int64_t position = 0; position < kBytePositions; ++position) {
      std::fill_n(panel + position * position_size, 2 * width, 0);
    }
    const int64_t channels = windows_.channels();
    std::array<int16_t, 9 * 2 * QuantizedKernels::kWidestPanel> taps{};
    for (int64_t step = 0; step < steps_; ++step) {
      for (int64_t lane = 0; lane < 2 * count; ++lane) {
        const int64_t channel = 2 * step + lane % 2;
        const int64_t at = ((first + lane / 2) * channels + channel) * 9;
        for (int64_t tap = 0; tap < 9; ++tap) {
          taps[tap * 2 * width + lane] = static_cast<int16_t>(
              channel < channels ? weight_at(at + tap) - zero_points[lane / 2] : 0);
        }
      }
      kernels_->winograd_weights(taps.data(), 2 * width, panel + 2 * (1 + step) * width,
                                 position_size);
    }
  }

  void multiply(const Frame& frame, const int16_t* inputs, int64_t column, const Sums& sums) const {
    for (int64_t position = 0; position < kBytePositions; ++position) {
      for (int64_t at = 0; at < sums.columns; at += kernels_->panel_columns) {
        kernels_->multiply[static_cast<int>(Dot::pairs)](
            {.inputs = reinterpret_cast<const uint8_t*>(inputs + position * input_position()),
             .input_stride = 2 * input_stride_,
             .panel = {frame.at<const std::byte>(weights_) + panel_offset(column + at, position),
                       steps_},
             .sums = {sums.data + position * kSumPosition + at, sums.stride, sums.rows,
                      std::min(kernels_->panel_columns, sums.columns - at)}});
      }
    }
  }

  /// Line of tiles by line of tiles.
  void finish(const Frame& frame, Range tiles, int64_t column, const Sums& sums) const {
    int32_t* upper = sums.data + kBytePositions * kSumPosition;
    int32_t* lower = upper + 2 * kSumPosition;
    auto* spare = reinterpret_cast<float*>(lower + 2 * kSumPosition);
    const int64_t across = divide_up(width_, 2);
    const int64_t down = divide_up(height_, 2);
    for (int64_t tile = tiles.first, count = 0; tile < tiles.end(); tile += count) {
      const int64_t x = tile % across * 2;
      const int64_t y = tile / across % down * 2;
      const int64_t row = (tile / across / down * height_ + y) * width_ + x;
      count = std::min(across - x / 2, tiles.end() - tile);
      kernels_->winograd_output(
          {sums.data + (tile - tiles.first) * sums.stride, sums.stride, count, sums.columns},
          kSumPosition, upper, lower);
      const int64_t pixels = std::min(2 * count, width_ - x);
      finisher_(frame, {upper, sums.stride, pixels, sums.columns}, row, column, spare);
      if (y + 1 < height_) {
        finisher_(frame, {lower, sums.stride, pixels, sums.columns}, row + width_, column, spare);
      }
    }
  }

  const QuantizedKernels* kernels_;
  /// Of the result.
  int64_t height_;
  int64_t width_;
  ByteWindows windows_;
  Parameter zero_;
  SumFinisher finisher_;
  int64_t lanes_;
  int64_t columns_;
  int64_t steps_;
  /// An odd number of cache lines.
  int64_t input_stride_;
  Pieces tiles_;
  Pieces ranges_;
  Address weights_;
};

}  // namespace

bool suits_byte_winograd(const Lowering& lowering, const Node& node, const Geometry& geometry) {
  // With fewer channels the transforms outweigh the saving, and with fewer tiles the fetching of
  // the weights, which are 3.6 times as large.
  constexpr int64_t kFewestChannels = 32;
  constexpr int64_t kFewestTiles = 32;
  const auto is_three = [](const WindowAxis& axis) {
    return axis.kernel == 3 && axis.stride == 1 && axis.dilation == 1 && axis.output >= 4;
  };
  if (geometry.taps() != 9 || !is_three(geometry.height()) || !is_three(geometry.width())) {
    return false;
  }
  const Graph& graph = lowering.builder.graph();
  const Shape& input = lowering.fact(node.inputs[0]).shape;
  const Tensor weight = graph.constant(input_for(node, ProductRole::w));
  const ValueId zero = input_for(node, ProductRole::w_zero);
  return weight && (zero == kNoValue || graph.constant(zero)) && weight.shape()[1] == input[1] &&
         std::min(weight.shape()[0], input[1]) >= kFewestChannels &&
         4 * 9 * input[1] <= QuantizedProduct::kSafeDepth &&
         input[0] * byte_tiles(geometry).output_pixels() >= kFewestTiles &&
         !has_vnni(lowering.kernels.isa);
}

void lower_byte_winograd(Lowering& lowering, StepBuilder& step, const Node& node,
                         const Geometry& geometry) {
  step.save_work(36.0 / 16);
  step.finish("quantized_winograd", flushing(ByteWinograd(lowering, step, node, geometry)));
}

}  // namespace lamina::cpu
