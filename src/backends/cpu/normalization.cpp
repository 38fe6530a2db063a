// Normalisations over more than the cache holds: one pass finds each mean and deviation, and then
// the normalisation is the start of the node's epilogue.

#include "ops/normalization.h"

#include <cmath>

#include "backends/cpu/finisher.h"
#include "backends/cpu/folding.h"

namespace lamina::cpu {
namespace {

/// Moments about the mean, which survive a mean that is far larger than the deviation.
struct Moments {
  /// Chan's rule for joining two samples.
  void join(const Moments& other) {
    const double share = other.count / (count + other.count);
    const double shift = other.mean - mean;
    squares += other.squares + shift * shift * count * share;
    mean += shift * share;
    count += other.count;
  }

  double count = 0;
  double mean = 0;
  double squares = 0;
};

class Normalizer {
 public:
  Normalizer(Lowering& lowering, StepBuilder& step, const Node& node,
             const std::vector<bool>& summed, float epsilon)
      : folding_(lowering, step, node.inputs[0], summed),
        // The cut does not depend on the threads, and so neither does the result.
        parts_(folding_.pieces().count(), divide_up(folding_.pieces().count(), kMostParts)),
        epsilon_(epsilon) {
    const Shape& shape = lowering.fact(node.inputs[0]).shape;
    const int64_t sums = folding_.sums();
    moments_ = step.use(lowering.builder.temporary(sums * parts_.count() * sizeof(Moments)));
    means_ = step.use(lowering.builder.temporary(sums * sizeof(float)));
    scales_ = step.use(lowering.builder.temporary(sums * sizeof(float)));

    const size_t first_summed = folding_.first_summed;
    const Grid grid = folding_.along_rows()
                          ? Grid{shape, folding_.order,
                                 first_summed - std::min<size_t>(first_summed, 1), first_summed}
                          : Grid{shape, folding_.order, first_summed, folding_.first_inner};
    Shape kept = shape;
    for (size_t axis = 0; axis < shape.size(); ++axis) {
      kept[axis] = summed[axis] ? 1 : shape[axis];
    }
    const Strides per_sum = broadcast_strides(kept, strides_in(kept, folding_.order), shape);
    if (const auto* op = operator_as<GroupNormalization>(node)) {
      group_size_ = shape[1] / op->groups;
      channel_stride_ = group_size_ > 1 ? per_sum[1] : 1;
    }
    for (size_t output = 1; output < node.outputs.size(); ++output) {
      if (const ValueId id = node.outputs[output]; id != kNoValue) {
        statistics_.push_back({output == 1 ? means_ : scales_, Walk(shape, per_sum, Order{0, 1}),
                               step.write(id, lowering.builder.allocate(id, {shape[1], 1}))});
      }
    }
    if (node.outputs[0] == kNoValue) {
      return;
    }
    FinisherBuilder builder(lowering, step, grid);
    builder.start_from(builder.operand_at(folding_.input.address, folding_.input.strides));
    builder.then(Function::subtract, builder.operand_at(means_, per_sum));
    builder.then(Function::multiply, builder.operand_at(scales_, per_sum));
    const bool per_channel = operator_as<LayerNormalization>(node) == nullptr;
    for (size_t input = 1; node.input(input) != kNoValue; ++input) {
      const ValueId id = node.inputs[input];
      builder.then(input == 1 ? Function::multiply : Function::add,
                   per_channel ? builder.operand_along(id, 1) : builder.operand(id));
    }
    finisher_ = std::move(builder).finish(node.epilogue, false);
    output_ = step.write(node.outputs[0], lowering.builder.allocate(
                                              node.outputs[0], strides_in(shape, folding_.order)));
    width_ = extent(shape, grid.columns());
    columns_ = Pieces(width_, kTaskValues, lowering.kernels.lanes);
    rows_ = Pieces(element_count(shape) / width_, kTaskValues / width_);
  }

  void operator()(const Frame& frame) const {
    const int64_t batches = folding_.batch_count();
    const int64_t values = folding_.batch(0).count * folding_.length / parts_.count();
    for_each_item(frame.team, parts_.count() * batches, values, [&](int64_t item, int /*thread*/) {
      measure(frame, folding_.batch(item % batches), item / batches);
    });
    for (int64_t group = 0; group < folding_.sums() / group_size_; ++group) {
      join(frame,
           group / channel_stride_ * channel_stride_ * group_size_ + group % channel_stride_);
    }
    for (const Statistic& statistic : statistics_) {
      for (int64_t index = 0; index < folding_.sums(); ++index) {
        frame.at<float>(statistic.to)[index] =
            frame.at<const float>(statistic.from)[statistic.places.offset(index)];
      }
    }
    frame.team.parallel(rows_.count() * columns_.count(), [&](int64_t task, int /*thread*/) {
      const Range down = rows_[task / columns_.count()];
      const Range across = columns_[task % columns_.count()];
      float* data = frame.at<float>(output_) + down.first * width_ + across.first;
      finisher_.run_rest(frame, {data, width_, down.count, across.count}, down.first, across.first);
    });
  }

 private:
  static constexpr int64_t kMostParts = 16;

  /// An output of InstanceNormalization that has a value for each sum.
  struct Statistic {
    Address from;
    Walk places;
    Address to;
  };

  void measure(const Frame& frame, const Folding::Batch& batch, int64_t part) const {
    Moments* moments = frame.at<Moments>(moments_) + part * folding_.sums() + batch.first;
    std::fill_n(moments, batch.count, Moments());
    for (int64_t piece = parts_[part].first; piece < parts_[part].end(); ++piece) {
      const Range range = folding_.pieces()[piece];
      const Strip strip = folding_.strip(frame, batch, range);
      std::array<float, Folding::kMostSums> means{};
      folding_.fold(Fold::sum, strip, means.data());
      for (float& mean : means) {
        mean /= static_cast<float>(range.count);
      }
      std::array<float, Folding::kMostSums> squares = means;
      folding_.fold(Fold::squared_deviation, strip, squares.data());
      for (int64_t index = 0; index < batch.count; ++index) {
        moments[index].join({static_cast<double>(range.count), means[index], squares[index]});
      }
    }
  }

  /// Gives the sums of one group, from the first on, the mean and the scale of them all.
  void join(const Frame& frame, int64_t first) const {
    const int64_t end = first + group_size_ * channel_stride_;
    Moments total;
    for (int64_t sum = first; sum < end; sum += channel_stride_) {
      for (int64_t part = 0; part < parts_.count(); ++part) {
        total.join(frame.at<const Moments>(moments_)[part * folding_.sums() + sum]);
      }
    }
    const auto scale = static_cast<float>(1 / std::sqrt(total.squares / total.count + epsilon_));
    for (int64_t sum = first; sum < end; sum += channel_stride_) {
      frame.at<float>(means_)[sum] = static_cast<float>(total.mean);
      frame.at<float>(scales_)[sum] = scale;
    }
  }

  Folding folding_;
  /// Runs of the folding's pieces that are measured apart.
  Pieces parts_;
  float epsilon_;
  /// The channels that share their moments, and the distance between their sums.
  int64_t group_size_ = 1;
  int64_t channel_stride_ = 1;
  Address moments_;
  Address means_;
  Address scales_;
  std::vector<Statistic> statistics_;
  Address output_;
  Finisher finisher_;
  int64_t width_ = 0;
  /// There are none if only statistics are wanted.
  Pieces rows_;
  Pieces columns_;
};

}  // namespace

bool takes_normalization(const Node& node, const Facts& facts) {
  return is_plain_float(node, facts) && (operator_as<InstanceNormalization>(node) != nullptr ||
                                         node.writes() == std::vector{node.outputs[0]});
}

void lower_normalization(Lowering& lowering, const Node& node) {
  StepBuilder step = lowering.start(node);
  const int64_t rank = lowering.fact(node.inputs[0]).rank();
  const auto* layer = operator_as<LayerNormalization>(node);
  const int64_t first_summed = layer == nullptr ? 2 : layer->axis + (layer->axis < 0 ? rank : 0);
  std::vector<bool> summed(rank, false);
  std::fill(summed.begin() + first_summed, summed.end(), true);
  const auto* group = operator_as<GroupNormalization>(node);
  const float epsilon = layer != nullptr   ? layer->epsilon
                        : group != nullptr ? group->epsilon
                                           : operator_as<InstanceNormalization>(node)->epsilon;
  Kernel kernel = flushing(Normalizer(lowering, step, node, summed, epsilon));
  step.finish(layer != nullptr   ? "layer_normalization"
              : group != nullptr ? "group_normalization"
                                 : "instance_normalization",
              std::move(kernel));
}

}  // namespace lamina::cpu
