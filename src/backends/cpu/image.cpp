// A run of pixels is worked on as planes, in L1. Vectors are then full, which they would not be
// across a pixel's three channels.

#include "backends/cpu/image.h"

#include "backends/cpu/finisher.h"
#include "backends/cpu/kernels/pixels.h"
#include "backends/cpu/kernels/typed.h"
#include "ops/image.h"

namespace lamina::cpu {
namespace {

constexpr int64_t kFrameRunPixels = 512;

struct FrameRun {
  int64_t image = 0;
  /// Of its first pixel, in the planes.
  int64_t row = 0;
  int64_t column = 0;
  int64_t count = 0;
  /// That pixel's index among all the packed ones.
  int64_t packed = 0;
};

/// Cuts each row of each image into runs.
class FrameRuns {
 public:
  FrameRuns(const Shape& planes, bool flip)
      : images_(planes[0]),
        height_(planes[2]),
        width_(planes[3]),
        flip_(flip),
        columns_(width_, kFrameRunPixels, 16) {}

  template <class Work>
  void for_each(Team& team, const Work& work) const {
    const int64_t runs = images_ * height_ * columns_.count();
    for_each_item(team, runs, columns_.size(), [&](int64_t item, int thread) {
      const Range across = columns_[item % columns_.count()];
      const int64_t image = item / columns_.count() / height_;
      const int64_t row = item / columns_.count() % height_;
      const int64_t packed_row = image * height_ + (flip_ ? height_ - 1 - row : row);
      work(FrameRun{image, row, across.first, across.count, packed_row * width_ + across.first},
           thread);
    });
  }

 private:
  int64_t images_;
  int64_t height_;
  int64_t width_;
  bool flip_;
  Pieces columns_;
};

PixelKernels::Planes planes_from(float* first, int64_t stride, int channels) {
  return channels == 1 ? PixelKernels::Planes{first}
                       : PixelKernels::Planes{first, first + stride, first + 2 * stride};
}

class PixelUnpacker {
 public:
  PixelUnpacker(Lowering& lowering, StepBuilder& step, const Node& node)
      : op_(node.op, operator_as<ImageToTensor>(node)),
        shape_(lowering.fact(node.outputs[0]).shape),
        runs_(shape_, op_->flip),
        kernels_(pixel_kernels(lowering.kernels.isa)),
        pixels_(step.read(node.inputs[0], lowering.builder.dense(node.inputs[0]))) {
    if (lowering.fact(node.inputs[0]).dtype == DType::float16) {
      widen_ = conversion_loop(lowering.kernels.isa, DType::float16, DType::float32);
    }
    if (op_->noise) {
      prepare_noise(lowering, step);
    }
    finisher_ =
        FinisherBuilder(lowering, step, {shape_, row_major(4), 1, 2}).finish(node.epilogue, false);
    const Order order = lowering.free_order(node.outputs[0], channels_last(4));
    is_planar_ = shape_[1] == 1 || order == row_major(4);
    output_ = step.write(node.outputs[0],
                         lowering.builder.allocate(node.outputs[0], strides_in(shape_, order)));
    // Three planes, and then the widened halves.
    step.need_scratch((3 + 4) * kFrameRunPixels * sizeof(float));
  }

  void operator()(const Frame& frame) const {
    runs_.for_each(frame.team, [&](const FrameRun& run, int thread) {
      unpack(frame, run, frame.scratch<float>(thread));
    });
  }

 private:
  int64_t noise_stride() const { return op_->noise.size() + kFrameRunPixels; }

  /// A row for each channel with an entry for each pixel, long enough that no run wraps around.
  void prepare_noise(Lowering& lowering, StepBuilder& step) {
    const Tensor& table = op_->noise;
    const int64_t stride = noise_stride();
    const auto spread = [&](void* to, Team& /*team*/) {
      const float* entries = table.data<float>();
      for (int64_t i = 0; i < shape_[1] * stride; ++i) {
        static_cast<float*>(to)[i] = entries[(3 * (i % stride) + i / stride) % table.size()];
      }
    };
    noise_ = lowering.prepared(step, table, "noise", shape_[1] * stride * sizeof(float), spread);
  }

  /// `planes` are in the order of the pixel's bytes.
  void read_levels(const Frame& frame, const FrameRun& run, PixelKernels::Planes planes,
                   float* floats) const {
    const int bytes = op_->format.bytes;
    if (widen_ == nullptr) {
      kernels_.split_bytes(frame.at<const uint8_t>(pixels_) + run.packed * bytes, bytes, run.count,
                           planes);
      return;
    }
    const void* halves = frame.at<const uint16_t>(pixels_) + run.packed * bytes;
    widen_(&halves, floats, run.count * bytes);
    for (int plane = 0; plane < op_->format.channels; ++plane) {
      for (int64_t i = 0; i < run.count; ++i) {
        planes[plane][i] = 255 * floats[i * bytes + plane];
      }
    }
  }

  void unpack(const Frame& frame, const FrameRun& run, float* scratch) const {
    const int channels = op_->format.channels;
    const int64_t area = shape_[2] * shape_[3];
    const int64_t place = run.row * shape_[3] + run.column;
    float* image = frame.at<float>(output_) + run.image * channels * area;
    const Block block = is_planar_ ? Block{image + place, area, channels, run.count}
                                   : Block{scratch, kFrameRunPixels, channels, run.count};
    const PixelKernels::Planes planes = planes_from(block.data, block.stride, channels);
    read_levels(
        frame, run,
        op_->format.reversed ? PixelKernels::Planes{planes[2], planes[1], planes[0]} : planes,
        scratch + 3 * kFrameRunPixels);
    const float* noise =
        noise_ ? frame.at<const float>(*noise_) + place % op_->noise.size() : nullptr;
    for (int c = 0; c < channels; ++c) {
      kernels_.normalize(planes[c], run.count, op_->mean[c], op_->scale[c],
                         noise != nullptr ? noise + c * noise_stride() : nullptr);
    }
    finisher_.run_rest(frame, block, run.image * channels, place);
    if (!is_planar_) {
      kernels_.join_floats(planes, run.count, image + place * channels);
    }
  }

  std::shared_ptr<const ImageToTensor> op_;
  Shape shape_;
  FrameRuns runs_;
  PixelKernels kernels_;
  Address pixels_;
  /// Set for pixels of float16.
  ElementLoop widen_ = nullptr;
  std::optional<Address> noise_;
  Finisher finisher_;
  bool is_planar_ = false;
  Address output_;
};

class PixelPacker {
 public:
  PixelPacker(Lowering& lowering, StepBuilder& step, const Node& node)
      : op_(node.op, operator_as<TensorToImage>(node)),
        runs_(lowering.fact(node.inputs[0]).shape, op_->flip),
        kernels_(pixel_kernels(lowering.kernels.isa)),
        input_(lowering.builder.placement(node.inputs[0])) {
    const ValueId output = node.outputs[0];
    step.read(node.inputs[0], input_);
    pixels_ = step.write(
        output,
        lowering.builder.allocate(output, strides_in(lowering.fact(output).shape, row_major(4))));
    step.need_scratch(3 * kFrameRunPixels * sizeof(float));
  }

  void operator()(const Frame& frame) const {
    const PixelFormat& format = op_->format;
    runs_.for_each(frame.team, [&](const FrameRun& run, int thread) {
      const PixelKernels::Planes planes = read_planes(frame, run, frame.scratch<float>(thread));
      std::array<ColourRun, 3> colours;
      for (int c = 0; c < format.channels; ++c) {
        colours[format.byte_of(c)] = {planes[c], op_->mean[c], op_->scale[c]};
      }
      kernels_.join_bytes(colours, format.bytes, run.count,
                          frame.at<uint8_t>(pixels_) + run.packed * format.bytes);
    });
  }

 private:
  PixelKernels::Planes read_planes(const Frame& frame, const FrameRun& run, float* scratch) const {
    const int channels = op_->format.channels;
    const Strides& strides = input_.strides;
    float* first = frame.at<float>(input_.address) + run.image * strides[0] + run.row * strides[2] +
                   run.column * strides[3];
    if (strides[3] == 1) {
      return planes_from(first, strides[1], channels);
    }
    const PixelKernels::Planes planes = planes_from(scratch, kFrameRunPixels, channels);
    if (channels == 3 && strides[1] == 1 && strides[3] == 3) {
      kernels_.split_floats(first, run.count, planes);
      return planes;
    }
    for (int c = 0; c < channels; ++c) {
      for (int64_t i = 0; i < run.count; ++i) {
        planes[c][i] = first[c * strides[1] + i * strides[3]];
      }
    }
    return planes;
  }

  std::shared_ptr<const TensorToImage> op_;
  FrameRuns runs_;
  PixelKernels kernels_;
  Placement input_;
  Address pixels_;
};

bool takes_pixels(const Node& node, const Facts& facts) {
  return facts[node.inputs[0]].size() > 0;
}

bool takes_planes(const Node& node, const Facts& facts) {
  return takes_pixels(node, facts) && facts[node.inputs[0]].dtype == DType::float32;
}

void lower_image_to_tensor(Lowering& lowering, const Node& node) {
  StepBuilder step = lowering.start(node);
  Kernel kernel = flushing(PixelUnpacker(lowering, step, node));
  step.finish("image_to_tensor", std::move(kernel));
}

void lower_tensor_to_image(Lowering& lowering, const Node& node) {
  StepBuilder step = lowering.start(node);
  Kernel kernel = flushing(PixelPacker(lowering, step, node));
  step.finish("tensor_to_image", std::move(kernel));
}

}  // namespace

Area image_area() {
  return {{
      {is_one_of<ImageToTensor>, takes_pixels, lower_image_to_tensor, true},
      {is_one_of<TensorToImage>, takes_planes, lower_tensor_to_image},
  }};
}

}  // namespace lamina::cpu
