// Resize, a line of the output at a time: the input lines that it draws on are blended into one,
// and that is resampled along its length.

#include "ops/resize.h"

#include <numeric>

#include "backends/cpu/lowering.h"
#include "backends/cpu/tasks.h"

namespace lamina::cpu {
namespace {

/// A `Resampling` bound to an axis of the two tensors.
struct ResizedAxis {
  int64_t inputs;
  int64_t outputs;
  int64_t input_stride;
  int64_t output_stride;
  int64_t taps;
  std::vector<int64_t> indices;
  std::vector<float> weights;
};

struct ResizedTensor {
  Address address;
  Sizes shape;
  Sizes strides;
};

Resampling unchanged_axis(int64_t size) {
  Resampling same{.identity = true};
  same.indices.resize(size);
  std::iota(same.indices.begin(), same.indices.end(), 0);
  same.weights.assign(size, 1);
  return same;
}

class Resizer {
 public:
  Resizer(const Kernels& kernels, StepBuilder& step, const ResizedTensor& from,
          const ResizedTensor& to, Order order, std::vector<Resampling> samples)
      : kernels_(kernels), input_(from.address), output_(to.address) {
    const int last = order.back();
    if (order.size() > 1 && samples[last].identity &&
        (from.shape[last] == 1 || (from.strides[last] == 1 && to.strides[last] == 1))) {
      channels_ = from.shape[last];
      order.pop_back();
    }
    for (const int axis : order) {
      Resampling& sample = samples[axis];
      axes_.push_back({from.shape[axis],
                       to.shape[axis],
                       from.strides[axis],
                       to.strides[axis],
                       sample.taps,
                       std::move(sample.indices),
                       {sample.weights.begin(), sample.weights.end()}});
    }
    along_ = std::move(axes_.back());
    axes_.pop_back();
    for (const ResizedAxis& axis : axes_) {
      lines_ *= axis.outputs;
      line_taps_ *= axis.taps;
    }
    step.need_scratch(line_taps_ * (sizeof(float*) + sizeof(float)) +
                      along_.inputs * channels_ * sizeof(float));
  }

  void operator()(const Frame& frame) const {
    for_each_item(frame.team, lines_, along_.outputs * channels_,
                  [&](int64_t line, int thread) { resize_line(frame, line, thread); });
  }

 private:
  void resize_line(const Frame& frame, int64_t line, int thread) const {
    auto* sources = frame.scratch<const float*>(thread);
    auto* weights = reinterpret_cast<float*>(sources + line_taps_);
    float* blended = weights + line_taps_;
    auto* output = frame.at<float>(output_);
    sources[0] = frame.at<const float>(input_);
    weights[0] = 1;
    int64_t count = 1;
    for (auto axis = axes_.rbegin(); axis != axes_.rend(); count *= axis->taps, ++axis) {
      const int64_t index = line % axis->outputs;
      line /= axis->outputs;
      output += index * axis->output_stride;
      // Each source so far becomes one for each tap. The first tap's replace them, so it goes last.
      for (int64_t tap = axis->taps; tap-- > 0;) {
        const int64_t entry = index * axis->taps + tap;
        for (int64_t source = 0; source < count; ++source) {
          sources[tap * count + source] =
              sources[source] + axis->indices[entry] * axis->input_stride;
          weights[tap * count + source] = weights[source] * axis->weights[entry];
        }
      }
    }
    ResampledLine resampled{sources[0],
                            along_.input_stride,
                            along_.indices.data(),
                            along_.weights.data(),
                            along_.taps,
                            {output, along_.output_stride, along_.outputs, channels_}};
    if (count > 1 || weights[0] != 1) {
      kernels_.blend(sources, weights, count, along_.input_stride,
                     {blended, channels_, along_.inputs, channels_});
      resampled.input = blended;
      resampled.input_stride = channels_;
    }
    kernels_.resample(resampled);
  }

  const Kernels& kernels_;
  Address input_;
  Address output_;
  /// The axes that choose a line, the one along it, and the adjacent values at each point of it.
  std::vector<ResizedAxis> axes_;
  ResizedAxis along_;
  int64_t channels_ = 1;
  int64_t lines_ = 1;
  int64_t line_taps_ = 1;
};

}  // namespace

bool takes_resize(const Node& node, const Facts& facts) {
  // Planning tabulates each axis of the result.
  constexpr int64_t kLongestAxis = 1 << 24;
  const Fact& input = facts[node.inputs[0]];
  return input.dtype == DType::float32 && input.size() > 0 && input.rank() > 0 &&
         input.rank() <= 5 && std::ranges::max(facts[node.outputs[0]].shape) <= kLongestAxis &&
         operator_as<Resize>(node)->coordinates != Resize::Coordinates::tf_crop_and_resize;
}

void lower_resize(Lowering& lowering, const Node& node) {
  StepBuilder step = lowering.start(node);
  const Shape& from_shape = lowering.fact(node.inputs[0]).shape;
  const Shape& to_shape = lowering.fact(node.outputs[0]).shape;
  const Placement input = lowering.builder.placement(node.inputs[0]);
  std::vector<Resampling> samples =
      operator_as<Resize>(node)->resamplings(lowering.arguments(node));
  // How many lines along an axis the result has for each of the input's.
  const auto growth = [&](int axis) {
    return element_count(to_shape) / to_shape[axis] /
           (element_count(from_shape) / from_shape[axis]);
  };
  Order order = lowering.order(node.inputs[0]);
  // A single pixel lies in every order, and whatever follows will want its channels last.
  if (order.size() >= 3 && samples[1].identity && pixel_stride(from_shape, input.strides)) {
    order = channels_last(order.size());
  }
  // An output that grows this much is quicker written in the caller's order than copied into it.
  if (growth(static_cast<int>(order.size()) - 1) >= 4 && to_shape.back() >= 32) {
    order = lowering.free_order(node.outputs[0], order);
  }
  const Placement output = lowering.allocate(node.outputs[0], order);
  const ResizedTensor from{step.read(node.inputs[0], input), from_shape, input.strides};
  const ResizedTensor to{step.write(node.outputs[0], output), to_shape, output.strides};
  const int last = order.back();
  if (samples[last].identity || growth(last) < 2 || to.strides[last] != 1) {
    step.finish("resize",
                flushing(Resizer(lowering.kernels, step, from, to, order, std::move(samples))));
    return;
  }
  // Resampling adjacent values takes no vectors, so it is done first, while the lines are few.
  Shape shape = from_shape;
  shape[last] = to_shape[last];
  const Strides strides = strides_in(shape, order);
  const ResizedTensor halfway{
      step.use(lowering.builder.temporary(element_count(shape) * sizeof(float))), shape, strides};
  std::vector<Resampling> along;
  std::ranges::transform(shape, std::back_inserter(along), unchanged_axis);
  std::swap(along[last], samples[last]);
  const std::array passes{Resizer(lowering.kernels, step, from, halfway, order, std::move(along)),
                          Resizer(lowering.kernels, step, halfway, to, order, std::move(samples))};
  step.finish("resize", flushing([passes](const Frame& frame) {
                for (const Resizer& pass : passes) {
                  pass(frame);
                }
              }));
}

}  // namespace lamina::cpu
