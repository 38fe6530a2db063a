// Reductions, global pooling and Softmax.

#include "ops/reduce.h"

#include <cstring>

#include "backends/cpu/folding.h"
#include "backends/cpu/lanes.h"
#include "base/elements.h"
#include "ops/normalization.h"

namespace lamina::cpu {
namespace {

std::optional<Fold> fold_of(Reduce::Kind kind) {
  switch (kind) {
    case Reduce::Kind::sum:
    case Reduce::Kind::mean:
    case Reduce::Kind::log_sum:
      return Fold::sum;
    case Reduce::Kind::maximum:
      return Fold::maximum;
    case Reduce::Kind::minimum:
      return Fold::minimum;
    case Reduce::Kind::l2:
    case Reduce::Kind::sum_square:
      return Fold::squared_deviation;
    default:
      return std::nullopt;
  }
}

/// Terms are merged into totals a chunk at a time. Floats that lie in runs are first folded by the
/// kernels for strips, in pieces short enough not to drift, and those give the terms.
class Reducer {
 public:
  struct Buffers {
    ChunkBuffer gathered;
    ChunkBuffer terms;
    ChunkBuffer partial;
    ChunkBuffer totals;
  };

  Reducer(const Kernels& kernels, Reduce::Kind kind, DType dtype, LaneReader lanes, Address output)
      : lanes_(std::move(lanes)), output_(output), element_size_(size_of(dtype)) {
    using Kind = Reduce::Kind;
    choose_method(kernels, dtype == DType::float32 ? fold_of(kind) : std::nullopt);
    const bool is_extreme = kind == Kind::maximum || kind == Kind::minimum;
    const bool is_short = lanes_.lane.size() <= 64 || (fold_ != nullptr && fold_count() == 1);
    const bool is_real = is_floating(dtype) || kind == Kind::l2 || kind == Kind::log_sum;
    const DType total = is_extreme || (is_floating(dtype) && is_short && kind != Kind::product)
                            ? computed_as(dtype)
                        : is_real ? DType::float64
                                  : DType::int64;
    const auto loop = [&](Operation operation) { return loop_for(kernels.isa, operation, total); };
    total_size_ = size_of(total);
    widen_ = Conversion(kernels.isa, dtype, total);
    narrow_ = Conversion(kernels.isa, total, dtype);
    if (kind == Kind::l1) {
      before_ = loop(Operation::absolute);
    } else if ((kind == Kind::l2 || kind == Kind::sum_square) && fold_ == nullptr) {
      before_ = loop(Operation::multiply);
    }
    merge_ = loop(kind == Kind::maximum   ? Operation::maximum
                  : kind == Kind::minimum ? Operation::minimum
                  : kind == Kind::product ? Operation::multiply
                                          : Operation::add);
    if (kind == Kind::l2 || kind == Kind::log_sum) {
      after_ = loop(kind == Kind::l2 ? Operation::square_root : Operation::log);
    } else if (kind == Kind::mean) {
      after_ = loop(Operation::divide);
      fill_ = mover_for(kernels.isa, total_size_);
      const int64_t length = lanes_.lane.size();
      divisor_ = length;
      Conversion(kernels.isa, DType::int64, total)(&length, &divisor_, 1);
    }
  }

  void operator()(const Frame& frame) const {
    // For the strips' kernels, a batch lies within one run of lanes.
    const int64_t run = fold_ != nullptr ? lanes_.starts.run_size() : lanes_.starts.size();
    const int64_t values = batches_[0].count * lanes_.lane.size();
    for_each_item(frame.team, lanes_.starts.size() / run * batches_.count(), values,
                  [&](int64_t item, int thread) {
                    Range batch = batches_[item % batches_.count()];
                    batch.first += item / batches_.count() * run;
                    reduce_batch(frame, batch, *frame.scratch<Buffers>(thread));
                  });
  }

 private:
  void choose_method(const Kernels& kernels, std::optional<Fold> fold) {
    const ChunkReader& starts = lanes_.starts;
    const ChunkReader& lane = lanes_.lane;
    const auto fills_vectors = [](const ChunkReader& reader, int64_t least) {
      return reader.run_stride() == 1 && reader.run_size() >= least;
    };
    by_lanes_ = fold ? fills_vectors(lane, 12) : false;
    if (by_lanes_ || (fold && fills_vectors(starts, 8))) {
      kind_ = *fold;
      fold_ = by_lanes_ ? kernels.fold_rows : kernels.fold_columns;
      pieces_ = by_lanes_ ? Pieces(lane.run_size(), 4096, 64) : Pieces(lane.run_size(), 32);
    } else {
      by_lanes_ = lanes_.prefers_whole_lanes();
    }
    const int64_t run = fold_ != nullptr ? starts.run_size() : starts.size();
    if (by_lanes_) {
      batches_ = Pieces(run, std::min(kTaskValues / lane.size(), kChunkValues));
    } else if (fold_ != nullptr) {
      batches_ = Pieces(run, std::clamp<int64_t>(run / 8, 64, kChunkValues), 32);
    } else {
      batches_ = lanes_.batches();
    }
  }

  int64_t fold_count() const {
    return lanes_.lane.size() / lanes_.lane.run_size() * pieces_.count();
  }

  static void apply(ElementLoop loop, const void* a, const void* b, void* to, int64_t count) {
    loop(std::array{a, b}.data(), to, count);
  }

  /// Merges the first `count` totals with the terms that these values give.
  void include(const void* values, int64_t count, bool is_first, Buffers& buffers,
               std::byte* totals) const {
    std::byte* terms = is_first ? totals : buffers.terms.bytes;
    values = widen_(values, terms, count);
    if (before_ != nullptr) {
      apply(before_, values, values, terms, count);
      values = terms;
    }
    if (!is_first) {
      apply(merge_, totals, values, totals, count);
    } else if (values != totals) {
      std::memcpy(totals, values, count * total_size_);
    }
  }

  void fold_strips(const std::byte* data, int64_t count, Buffers& buffers) const {
    const ChunkReader& lane = lanes_.lane;
    auto* parts = reinterpret_cast<float*>(buffers.partial.bytes);
    for (int64_t first = 0; first < lane.size(); first += lane.run_size()) {
      for (int64_t index = 0; index < pieces_.count(); ++index) {
        const Range piece = pieces_[index];
        const auto* from = reinterpret_cast<const float*>(lane.at(data, first + piece.first));
        if (kind_ == Fold::squared_deviation) {
          std::fill_n(parts, count, 0.F);
        }
        fold_(kind_,
              by_lanes_ ? Strip{from, lanes_.starts.run_stride(), count, piece.count}
                        : Strip{from, lane.run_stride(), piece.count, count},
              parts);
        include(parts, count, first + index == 0, buffers, buffers.totals.bytes);
      }
    }
  }

  void reduce_lane(const std::byte* data, Buffers& buffers, std::byte* total) const {
    constexpr int64_t kAbreast = 256;
    const int64_t length = lanes_.lane.size();
    std::byte* partial = buffers.partial.bytes;
    for (int64_t first = 0; first < length; first += kAbreast) {
      const Range range{first, std::min(kAbreast, length - first)};
      include(lanes_.lane.read(data, range, buffers.gathered), range.count, first == 0, buffers,
              partial);
    }
    for (int64_t count = std::min(kAbreast, length); count > 1; count -= count / 2) {
      apply(merge_, partial, partial + (count - count / 2) * total_size_, partial, count / 2);
    }
    std::memcpy(total, partial, total_size_);
  }

  void reduce_batch(const Frame& frame, Range batch, Buffers& buffers) const {
    const auto* data = frame.at<const std::byte>(lanes_.address);
    std::byte* totals = buffers.totals.bytes;
    if (fold_ != nullptr) {
      fold_strips(lanes_.starts.at(data, batch.first), batch.count, buffers);
    } else if (by_lanes_) {
      for (int64_t lane = 0; lane < batch.count; ++lane) {
        reduce_lane(lanes_.starts.at(data, batch.first + lane), buffers,
                    totals + lane * total_size_);
      }
    } else {
      for (int64_t index = 0; index < lanes_.lane.size(); ++index) {
        include(lanes_.starts.read(lanes_.lane.at(data, index), batch, buffers.gathered),
                batch.count, index == 0, buffers, totals);
      }
    }
    if (fill_ != nullptr) {
      fill_(reinterpret_cast<const std::byte*>(&divisor_), buffers.terms.bytes,
            {{}, {}, {batch.count, 0, 1}});
    }
    if (after_ != nullptr) {
      apply(after_, totals, buffers.terms.bytes, totals, batch.count);
    }
    std::byte* to = frame.at<std::byte>(output_) + batch.first * element_size_;
    if (narrow_(totals, to, batch.count) != to) {
      std::memcpy(to, totals, batch.count * element_size_);
    }
  }

  LaneReader lanes_;
  Address output_;
  int64_t element_size_;
  int64_t total_size_;
  bool by_lanes_ = false;
  Pieces batches_;
  decltype(Kernels::fold_rows) fold_ = nullptr;
  Fold kind_ = Fold::sum;
  Pieces pieces_;
  Conversion widen_;
  ElementLoop before_ = nullptr;
  ElementLoop merge_ = nullptr;
  ElementLoop after_ = nullptr;
  Conversion narrow_;
  /// For a mean: the bits of the lanes' length, in the type of the totals.
  int64_t divisor_ = 0;
  Mover fill_ = nullptr;
};

/// With nothing to reduce, each element of the result is what the reference gives for one lane.
void lower_empty_reduce(Lowering& lowering, const Node& node) {
  StepBuilder step = lowering.start(node);
  const ValueId id = node.outputs[0];
  const DType dtype = lowering.fact(id).dtype;
  const Facts facts{{dtype, {0}, Tensor(dtype, {0})}, {dtype, {}, Tensor(dtype, {})}};
  Reduce op = *operator_as<Reduce>(node);
  op.spatial = op.empty_means_none = false;
  op.run(ArgumentList(facts, std::array{0}), ArgumentList(facts, std::array{1}));
  const Tensor& value = facts[1].value;
  const Address address =
      lowering.builder.constant({std::make_shared<Tensor>(value), value.data()}, value.bytes());
  step.write(id, lowering.builder.place(id, {address, Strides(lowering.fact(id).rank(), 0)}));
  step.finish("view", nullptr);
}

}  // namespace

bool takes_reduce(const Node& node, const Facts& facts) {
  const DType dtype = facts[node.inputs[0]].dtype;
  // A pass spells this kind with the others.
  return operator_as<Reduce>(node)->kind == Reduce::Kind::log_sum_exp ? dtype == DType::float32
                                                                      : dtype != DType::uint64;
}

void lower_reduce(Lowering& lowering, const Node& node) {
  const Fact& input = lowering.fact(node.inputs[0]);
  if (input.size() == 0) {
    lower_empty_reduce(lowering, node);
    return;
  }
  StepBuilder step = lowering.start(node);
  const Reduce& op = *operator_as<Reduce>(node);
  const std::vector<bool> reduced = op.reduced_axes(lowering.arguments(node));
  LaneReader lanes(lowering, step, node.inputs[0], reduced);
  const Address output = write_by_lanes(lowering, step, node.outputs[0], lanes, reduced);
  step.need_scratch(sizeof(Reducer::Buffers));
  step.finish("reduce",
              flushing(Reducer(lowering.kernels, op.kind, input.dtype, std::move(lanes), output)));
}

void lower_softmax(Lowering& lowering, const Node& node) {
  StepBuilder step = lowering.start(node);
  const Softmax& op = *operator_as<Softmax>(node);
  const Folding folding(lowering, step, node.inputs[0], op.summed_axes(lowering.arguments(node)));
  const ValueId result = node.outputs[0];
  const Address output = step.write(
      result,
      lowering.builder.allocate(result, strides_in(lowering.fact(result).shape, folding.order)));
  const auto softmax =
      folding.along_rows() ? lowering.kernels.softmax_rows : lowering.kernels.softmax_columns;
  step.finish("softmax", flushing([=, logarithm = op.logarithm](const Frame& frame) {
                const int64_t values = folding.batch(0).count * folding.length;
                for_each_item(frame.team, folding.batch_count(), values, [&](int64_t item, int) {
                  const Folding::Batch batch = folding.batch(item);
                  softmax(folding.strip(frame, batch, {0, folding.length}), logarithm,
                          frame.at<float>(output) + batch.dense_offset,
                          folding.along_rows() ? folding.length : folding.inner);
                });
              }));
}

}  // namespace lamina::cpu
