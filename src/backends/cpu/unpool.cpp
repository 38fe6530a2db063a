#include "backends/cpu/unpool.h"

#include <atomic>

#include "backends/cpu/tasks.h"
#include "base/error.h"
#include "ops/pool.h"

namespace lamina::cpu {
namespace {

/// A tensor of images, in which one stride leads through all the pixels of a plane.
struct StridedPlanes {
  int64_t offset(int64_t image, int64_t channel, int64_t pixel) const {
    return image * image_stride + channel * channel_stride + pixel * pixel_stride;
  }

  Address address;
  int64_t image_stride = 0;
  int64_t channel_stride = 0;
  int64_t pixel_stride = 0;
};

std::optional<StridedPlanes> as_planes(const Shape& shape, const Placement& placement) {
  const Order axes = row_major(shape.size());
  const auto stride = joint_stride(shape, placement.strides, Axes(axes).subspan(2));
  if (!stride) {
    return std::nullopt;
  }
  return StridedPlanes{placement.address, placement.strides[0], placement.strides[1], *stride};
}

StridedPlanes read_planes(Lowering& lowering, StepBuilder& step, ValueId id) {
  const Shape& shape = lowering.fact(id).shape;
  const Placement placement = lowering.builder.laid_out(
      id, [&](const Strides& strides) { return as_planes(shape, {{}, strides}).has_value(); },
      dense_strides(shape));
  step.read(id, placement);
  return *as_planes(shape, placement);
}

class Unpooling {
 public:
  Unpooling(Lowering& lowering, StepBuilder& step, const Node& node)
      : node_(&node),
        input_(read_planes(lowering, step, node.inputs[0])),
        indices_(read_planes(lowering, step, node.inputs[1])),
        has_wide_indices_(lowering.fact(node.inputs[1]).dtype == DType::int64) {
    const ValueId id = node.outputs[0];
    const Shape& shape = lowering.fact(id).shape;
    batch_ = shape[0];
    channels_ = shape[1];
    pixels_ = lowering.fact(node.inputs[0]).size() / (batch_ * channels_);
    cells_ = lowering.fact(id).size() / (batch_ * channels_);
    const Order order = lowering.free_order(
        id, input_.channel_stride == 1 ? channels_last(shape.size()) : row_major(shape.size()));
    const Placement placement = lowering.builder.allocate(id, strides_in(shape, order));
    step.write(id, placement);
    output_ = *as_planes(shape, placement);
    // Channels that share cache lines go together.
    constexpr int64_t kLine = os::kAlignment / sizeof(float);
    const int64_t share = divide_up(batch_ * channels_, lowering.builder.threads());
    ranges_ = order[1] != 1 ? Pieces(channels_, share, kLine)
                            : Pieces(channels_, input_.channel_stride == 1 ? kLine : 1);
  }

  /// The indices that MaxPool gives stay in their own plane, so planes can be filled at once.
  /// If any other turns up, all is done again in order.
  void operator()(const Frame& frame) const {
    clear(frame);
    std::atomic<bool> strays = false;
    for_each_item(
        frame.team, batch_ * ranges_.count(), ranges_.size() * pixels_,
        [&](int64_t item, int /*thread*/) {
          if (!fill_planes(frame, item / ranges_.count(), ranges_[item % ranges_.count()])) {
            strays = true;
          }
        });
    if (strays) {
      clear(frame);
      try {
        fill_in_order(frame);
      } catch (const Error&) {
        rethrow_with_context(node_->label());
      }
    }
  }

 private:
  int64_t index_at(const Frame& frame, int64_t image, int64_t channel, int64_t pixel) const {
    const int64_t offset = indices_.offset(image, channel, pixel);
    return has_wide_indices_ ? frame.at<const int64_t>(indices_.address)[offset]
                             : frame.at<const int32_t>(indices_.address)[offset];
  }

  void clear(const Frame& frame) const {
    const Pieces pieces(batch_ * channels_ * cells_, 4 * kTaskValues);
    frame.team.parallel(pieces.count(), [&](int64_t task, int /*thread*/) {
      std::fill_n(frame.at<float>(output_.address) + pieces[task].first, pieces[task].count, 0.F);
    });
  }

  bool fill_planes(const Frame& frame, int64_t image, Range channels) const {
    const auto* from = frame.at<const float>(input_.address);
    auto* to = frame.at<float>(output_.address);
    // Short runs of pixels stay in cache while each channel passes over them.
    constexpr int64_t kRunPixels = 32;
    for (int64_t first = 0; first < pixels_; first += kRunPixels) {
      const int64_t end = std::min(first + kRunPixels, pixels_);
      for (int64_t channel = channels.first; channel < channels.end(); ++channel) {
        const int64_t plane = (image * channels_ + channel) * cells_;
        for (int64_t pixel = first; pixel < end; ++pixel) {
          const int64_t index = index_at(frame, image, channel, pixel);
          if (index < plane || index >= plane + cells_) {
            return false;
          }
          to[output_.offset(image, channel, index - plane)] =
              from[input_.offset(image, channel, pixel)];
        }
      }
    }
    return true;
  }

  void fill_in_order(const Frame& frame) const {
    std::array<int64_t, 3> place{};
    do {
      const auto [image, channel, pixel] = place;
      const int64_t index = index_at(frame, image, channel, pixel);
      MaxUnpool::check_index(index, batch_ * channels_ * cells_);
      const int64_t plane = index / cells_;
      frame.at<float>(
          output_.address)[output_.offset(plane / channels_, plane % channels_, index % cells_)] =
          frame.at<const float>(input_.address)[input_.offset(image, channel, pixel)];
    } while (next_index(place, std::array{batch_, channels_, pixels_}));
  }

  const Node* node_;
  StridedPlanes input_;
  StridedPlanes indices_;
  bool has_wide_indices_;
  StridedPlanes output_;
  int64_t batch_ = 0;
  int64_t channels_ = 0;
  /// Of one plane of the input, and of the output.
  int64_t pixels_ = 0;
  int64_t cells_ = 0;
  Pieces ranges_;
};

bool takes_unpool(const Node& node, const Facts& facts) {
  const Fact& input = facts[node.inputs[0]];
  return input.dtype == DType::float32 && input.size() > 0;
}

void lower_unpool(Lowering& lowering, const Node& node) {
  StepBuilder step = lowering.start(node);
  Kernel kernel = Unpooling(lowering, step, node);
  step.finish("max_unpool", std::move(kernel));
}

}  // namespace

Family unpool_family() {
  return {is_one_of<MaxUnpool>, takes_unpool, lower_unpool};
}

}  // namespace lamina::cpu
