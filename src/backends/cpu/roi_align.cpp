// With the channels last, each bin is a weighted sum of a few whole pixels.
#include "backends/cpu/roi_align.h"

#include "backends/cpu/tasks.h"
#include "base/error.h"
#include "ops/regions.h"

namespace lamina::cpu {
namespace {

class RegionAverages {
 public:
  RegionAverages(Lowering& lowering, StepBuilder& step, const Node& node)
      : node_(&node),
        op_(operator_as<RoiAlign>(node)),
        blend_(lowering.kernels.blend),
        data_(lowering.fact(node.inputs[0])),
        box_count_(lowering.fact(node.inputs[1]).shape[0]),
        input_(lowering.read_pixels(step, node.inputs[0])),
        corners_(step.read(node.inputs[1], lowering.builder.dense(node.inputs[1]))),
        images_(step.read(node.inputs[2], lowering.builder.dense(node.inputs[2]))),
        output_(lowering.write_pixels(step, node.outputs[0])) {
    step.need_scratch((op_->most_taps(data_.shape[2]) + op_->most_taps(data_.shape[3])) *
                      sizeof(Tap));
  }

  void operator()(const Frame& frame) const {
    try {
      for (const int64_t image : std::span(frame.at<const int64_t>(images_), box_count_)) {
        RoiAlign::check_image(image, data_);
      }
    } catch (const Error&) {
      rethrow_with_context(node_->label());
    }
    for_each_item(frame.team, box_count_ * op_->rows, op_->columns * data_.shape[1],
                  [&](int64_t line, int thread) { average_line(frame, line, thread); });
  }

 private:
  using Tap = RoiAlign::Tap<float>;

  /// The pixels that are summed at once. A larger bin takes several turns.
  static constexpr int64_t kPixels = 32;

  void average_line(const Frame& frame, int64_t line, int thread) const {
    const int64_t box = line / op_->rows;
    const float* corners = frame.at<const float>(corners_) + 4 * box;
    // The caller's memory may change while this runs.
    const int64_t image =
        std::clamp<int64_t>(frame.at<const int64_t>(images_)[box], 0, data_.shape[0] - 1);
    const float* map = frame.at<const float>(input_.address) +
                       image * data_.shape[2] * data_.shape[3] * input_.stride;
    Tap* room = frame.scratch<Tap>(thread);
    const auto down = op_->taps_of<float>({corners[1], corners[3], op_->rows, data_.shape[2]},
                                          line % op_->rows, room);
    for (int64_t bin = 0; bin < op_->columns; ++bin) {
      const auto across = op_->taps_of<float>(
          {corners[0], corners[2], op_->columns, data_.shape[3]}, bin, room + down.size());
      const Block sum{
          frame.at<float>(output_.address) + (line * op_->columns + bin) * output_.stride, 0, 1,
          data_.shape[1]};
      std::array<const float*, kPixels> pixels;
      std::array<float, kPixels> weights;
      int64_t count = 0;
      for (const Tap& row : down) {
        for (const Tap& column : across) {
          if (count == kPixels) {
            blend_(pixels.data(), weights.data(), count, 0, sum);
            pixels[0] = sum.data;
            weights[0] = 1;
            count = 1;
          }
          pixels[count] = map + (row.cell * data_.shape[3] + column.cell) * input_.stride;
          weights[count++] = row.weight * column.weight;
        }
      }
      blend_(pixels.data(), weights.data(), count, 0, sum);
    }
  }

  const Node* node_;
  const RoiAlign* op_;
  decltype(Kernels::blend) blend_;
  Fact data_;
  int64_t box_count_;
  Pixels input_;
  Address corners_;
  Address images_;
  Pixels output_;
};

bool takes_roi_align(const Node& node, const Facts& facts) {
  return !operator_as<RoiAlign>(node)->maximum && facts[node.inputs[0]].dtype == DType::float32 &&
         facts[node.inputs[2]].dtype == DType::int64;
}

void lower_roi_align(Lowering& lowering, const Node& node) {
  StepBuilder step = lowering.start(node);
  Kernel kernel = flushing(RegionAverages(lowering, step, node));
  step.finish("roi_align", std::move(kernel));
}

}  // namespace

Family roi_align_family() {
  return {is_one_of<RoiAlign>, takes_roi_align, lower_roi_align};
}

}  // namespace lamina::cpu
