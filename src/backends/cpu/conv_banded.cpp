// A depthwise convolution together with the pointwise ones around it, a line at a time. The wide
// tensors between them are never stored: each thread keeps the few lines that its window covers,
// and those stay in its own cache.

#include "backends/cpu/conv.h"
#include "backends/cpu/panels.h"

namespace lamina::cpu {
namespace {

/// A pointwise convolution over one line of pixels.
class PointwiseStage {
 public:
  /// Pixels whose inputs and sums stay in the first-level cache together.
  static constexpr int64_t kRows = 48;

  PointwiseStage(Lowering& lowering, StepBuilder& step, const ConvProblem& problem, int64_t width)
      : panels_(lowering.kernels, 1, problem.inputs, problem.outputs),
        weights_(lowering.packed(step, problem.node.inputs[1], pack_matrices(panels_, 1, true))),
        finisher_(make_conv_finisher(lowering, step, problem)),
        pieces_(width, kRows * 2 / 3, 6) {}

  /// `pixel` is where the line starts in this convolution's whole result.
  void operator()(const Frame& frame, const float* input, int64_t input_stride, float* output,
                  int64_t output_stride, int64_t pixel) const {
    const Finish finish = finisher_.in_registers(frame);
    std::array<const float*, kRows> rows;
    for (int64_t piece = 0; piece < pieces_.count(); ++piece) {
      const auto [first, count] = pieces_[piece];
      for (int64_t row = 0; row < count; ++row) {
        rows[row] = input + (first + row) * input_stride;
      }
      const Block block{output + first * output_stride, output_stride, count, panels_.columns()};
      panels_.multiply({.inputs = rows.data(),
                        .rows = count,
                        .depth = panels_.depth(),
                        .weights = frame.at<const float>(weights_),
                        .columns = block.columns,
                        .output = block.data,
                        .output_stride = block.stride,
                        .finish = finish.at(pixel + first, 0)});
      finisher_.run_rest(frame, block, pixel + first, 0);
    }
  }

 private:
  Panels panels_;
  Address weights_;
  Finisher finisher_;
  Pieces pieces_;
};

class BandedConvs {
 public:
  BandedConvs(Lowering& lowering, StepBuilder& step, const Band& band)
      : BandedConvs(lowering, step, band, describe_conv(lowering, *band.depthwise)) {}

  void operator()(const Frame& frame) const {
    for (int thread = 0; thread < threads_; ++thread) {
      *frame.scratch<Progress>(thread) = {};
    }
    frame.team.parallel(batch_ * bands_.count(), [&](int64_t task, int thread) {
      run_band(frame, task / bands_.count(), bands_[task % bands_.count()], thread);
    });
  }

 private:
  /// How far a thread has come, at the start of its scratch. If its next band follows on, the lines
  /// that the two share are still in its ring.
  struct Progress {
    int64_t image = -1;
    int64_t next_output = 0;
    int64_t next_to_expand = 0;
  };

  BandedConvs(Lowering& lowering, StepBuilder& step, const Band& band, const ConvProblem& middle)
      : threads_(lowering.builder.threads()),
        convolve_(lowering.kernels.depthwise),
        height_(middle.geometry.height()),
        width_(middle.geometry.width()),
        batch_(middle.batch),
        channels_(middle.inputs),
        // The spare cache line keeps the lines of the window out of each other's sets.
        line_floats_(round_up(std::max(width_.input, width_.output) * channels_, 16) + 16),
        input_(lowering.read_pixels(step, band.nodes().front()->inputs[0])),
        weights_(pack_depthwise(lowering, step, middle)),
        finisher_(make_conv_finisher(lowering, step, middle)) {
    if (band.expand != nullptr) {
      expand_.emplace(lowering, step, describe_conv(lowering, *band.expand), width_.input);
    }
    if (band.project != nullptr) {
      project_.emplace(lowering, step, describe_conv(lowering, *band.project), width_.output);
    }
    output_ = lowering.write_pixels(step, band.nodes().back()->outputs[0]);
    bands_ = Pieces(height_.output, divide_up(height_.output * batch_, 8 * threads_));
    step.need_scratch(os::kAlignment + (height_.kernel + 1) * line_floats_ * sizeof(float));
  }

  void run_band(const Frame& frame, int64_t image, Range band, int thread) const {
    Progress& progress = *frame.scratch<Progress>(thread);
    const bool follows_on = progress.image == image && progress.next_output == band.first;
    progress = {image, band.end(), follows_on ? progress.next_to_expand : 0};
    float* narrowed = frame.scratch<float>(thread) + os::kAlignment / sizeof(float);
    float* ring = narrowed + line_floats_;
    const Finish finish = finisher_.in_registers(frame);
    std::array<const float*, Band::kTallestWindow> lines;
    for (int64_t y = band.first; y < band.end(); ++y) {
      for (int64_t tap = 0; tap < height_.kernel; ++tap) {
        const int64_t source = height_.position(y, tap);
        if (source < 0 || source >= height_.input) {
          lines[tap] = nullptr;
          continue;
        }
        const int64_t pixel = (image * height_.input + source) * width_.input;
        lines[tap] = frame.at<const float>(input_.address) + pixel * input_.stride;
        if (expand_) {
          float* slot = ring + source % height_.kernel * line_floats_;
          if (source >= progress.next_to_expand) {
            (*expand_)(frame, lines[tap], input_.stride, slot, channels_, pixel);
            progress.next_to_expand = source + 1;
          }
          lines[tap] = slot;
        }
      }
      const int64_t pixel = (image * height_.output + y) * width_.output;
      float* output = frame.at<float>(output_.address) + pixel * output_.stride;
      const Block block{project_ ? narrowed : output, project_ ? channels_ : output_.stride,
                        width_.output, channels_};
      const bool reads_memory = !expand_ && input_.stride == channels_;
      convolve_({lines.data(), height_.kernel, expand_ ? channels_ : input_.stride, width_, 0,
                 block.rows, channels_, block.data, block.stride,
                 reads_memory ? std::min(height_.stride, height_.kernel) : 0},
                frame.at<const float>(weights_), finish.at(pixel, 0));
      finisher_.run_rest(frame, block, pixel, 0);
      if (project_) {
        (*project_)(frame, block.data, block.stride, output, output_.stride, pixel);
      }
    }
  }

  int threads_;
  decltype(Kernels::depthwise) convolve_;
  WindowAxis height_;
  WindowAxis width_;
  int64_t batch_;
  int64_t channels_;
  int64_t line_floats_;
  Pixels input_;
  Address weights_;
  Finisher finisher_;
  std::optional<PointwiseStage> expand_;
  std::optional<PointwiseStage> project_;
  Pixels output_;
  Pieces bands_;
};

bool can_be_middle(const Lowering& lowering, const Node& node) {
  if (operator_as<Conv>(node) == nullptr || lowering.fact(node.inputs[0]).rank() != 4) {
    return false;
  }
  const ConvProblem problem = describe_conv(lowering, node);
  const WindowAxis& height = problem.geometry.height();
  // A small tensor stays in cache anyway, and short lines would make poor matrix products.
  const int64_t bytes = lowering.fact(node.inputs[0]).size() * sizeof(float);
  return is_depthwise(problem) && height.dilation == 1 && height.kernel <= Band::kTallestWindow &&
         bytes > lowering.processor.level2_bytes / 2 && problem.geometry.width().output >= 12 &&
         problem.batch * height.output >= 4 * lowering.builder.threads();
}

bool can_be_side(const Lowering& lowering, const Node& node) {
  if (operator_as<Conv>(node) == nullptr) {
    return false;
  }
  // Its weights are read once for each line, so they must stay in cache.
  const ConvProblem problem = describe_conv(lowering, node);
  const int64_t bytes = problem.inputs * problem.outputs * sizeof(float);
  if (problem.op.groups != 1 || problem.op.transposed || !is_pixel_for_pixel(problem.geometry) ||
      bytes > lowering.processor.level2_bytes / 2) {
    return false;
  }
  // With this many channels, a staged product saves more time than the trip to memory costs.
  constexpr int64_t kManyChannels = 96;
  return std::min(problem.inputs, problem.outputs) < kManyChannels ||
         choose_for_pixels(lowering, problem).lower != lower_staged_conv;
}

}  // namespace

std::vector<const Node*> Band::nodes() const {
  std::vector<const Node*> all{expand, depthwise, project};
  std::erase(all, nullptr);
  return all;
}

std::optional<Band> find_band(const Lowering& lowering, const Uses& uses,
                              std::span<const Node* const> next) {
  Band band;
  if (next.size() >= 2 && can_be_side(lowering, *next[0]) && feeds_only(uses, *next[0], *next[1])) {
    band.expand = next[0];
    next = next.subspan(1);
  }
  if (!can_be_middle(lowering, *next[0])) {
    return std::nullopt;
  }
  band.depthwise = next[0];
  if (next.size() >= 2 && feeds_only(uses, *next[0], *next[1]) && can_be_side(lowering, *next[1])) {
    band.project = next[1];
  }
  return band.nodes().size() > 1 ? std::optional(band) : std::nullopt;
}

void lower_band(Lowering& lowering, const Band& band) {
  StepBuilder step(lowering.builder, "cpu");
  for (const Node* node : band.nodes()) {
    step.computes(*node);
  }
  Kernel kernel = flushing(BandedConvs(lowering, step, band));
  step.finish("conv_banded", std::move(kernel));
}

}  // namespace lamina::cpu
