// ArgMax, ArgMin and TopK.

#include "ops/ranking.h"

#include <cstring>

#include "backends/cpu/lanes.h"
#include "backends/cpu/typed.h"
#include "ops/checks.h"

namespace lamina::cpu {
namespace {

constexpr int64_t kLowestKey = std::numeric_limits<int64_t>::min();

/// Vectors find the highest key of this many elements. Only a block that matters is looked into.
constexpr int64_t kRankedBlock = 64;

std::vector<bool> only_axis(int64_t axis, const Fact& fact) {
  std::vector<bool> along(fact.rank());
  along[resolve_axis(axis, fact)] = true;
  return along;
}

struct RankedLanes {
  RankedLanes(Lowering& lowering, StepBuilder& step, ValueId id, const std::vector<bool>& along,
              Ranking by)
      : reader(lowering, step, id, along), ranking(by) {
    const DType dtype = lowering.fact(id).dtype;
    widen = Conversion(lowering.kernels.isa, dtype, computed_as(dtype));
    kernels = ranking_kernels(lowering.kernels.isa, computed_as(dtype));
    value_size = size_of(computed_as(dtype));
  }

  const std::byte* start(const Frame& frame, int64_t lane) const {
    return reader.starts.at(frame.at<const std::byte>(reader.address), lane);
  }

  /// Up to a chunk of values as the kernels take them. It needs two buffers.
  const std::byte* values(const ChunkReader& through, const std::byte* data, Range range,
                          ChunkBuffer* buffers) const {
    return static_cast<const std::byte*>(
        widen(through.read(data, range, buffers[0]), buffers[1].bytes, range.count));
  }

  /// Calls `visit(index, key)`, in order, for each element of the lane whose key is at least `bar`.
  /// The visitor may raise the bar.
  void scan(const std::byte* lane, const int64_t& bar, ChunkBuffer* buffers,
            FunctionRef<void(int64_t, int64_t)> visit) const {
    const int64_t length = reader.lane.size();
    for (int64_t first = 0; first < length; first += kChunkValues) {
      const int64_t count = std::min(kChunkValues, length - first);
      const std::byte* chunk = values(reader.lane, lane, {first, count}, buffers);
      for (int64_t done = 0; done < count; done += kRankedBlock) {
        const std::byte* block = chunk + done * value_size;
        const int64_t size = std::min(kRankedBlock, count - done);
        if (kernels.highest_key(block, size, ranking) < bar) {
          continue;
        }
        std::array<int64_t, kRankedBlock> keys;
        kernels.keys(block, size, ranking, keys.data());
        for (int64_t i = 0; i < size; ++i) {
          if (keys[i] >= bar) {
            visit(first + done + i, keys[i]);
          }
        }
      }
    }
  }

  LaneReader reader;
  Ranking ranking;
  Conversion widen;
  RankingKernels kernels;
  int64_t value_size;
};

struct ArgBestKernel {
  /// Finds the best block, and then the element in it.
  int64_t best_of_lane(const std::byte* lane, ChunkBuffer* buffers) const {
    constexpr int64_t kBlock = 2 * kRankedBlock;
    const int64_t length = lanes.reader.lane.size();
    const auto block_at = [&](int64_t first) {
      const Range range{first, std::min(kBlock, length - first)};
      return std::pair(lanes.values(lanes.reader.lane, lane, range, buffers), range.count);
    };
    int64_t best = kLowestKey;
    int64_t index = 0;
    for (int64_t first = 0; first < length; first += kBlock) {
      const auto [values, count] = block_at(first);
      const int64_t key = lanes.kernels.highest_key(values, count, lanes.ranking);
      if (key > best || (key == best && last_of_equals)) {
        best = key;
        index = first;
      }
    }
    const auto [values, count] = block_at(index);
    std::array<int64_t, kBlock> keys;
    lanes.kernels.keys(values, count, lanes.ranking, keys.data());
    int64_t place = last_of_equals ? count - 1 : 0;
    for (int64_t left = count; left > 1 && keys[place] != best; --left) {
      place += last_of_equals ? -1 : 1;
    }
    return index + place;
  }

  void best_of_batch(const std::byte* data, Range batch, ChunkBuffer* buffers, int64_t* to) const {
    const int64_t length = lanes.reader.lane.size();
    auto* best = reinterpret_cast<int64_t*>(buffers[2].bytes);
    std::fill_n(best, batch.count, kLowestKey);
    std::fill_n(to, batch.count, last_of_equals ? length - 1 : 0);
    for (int64_t turn = 0; turn < length; ++turn) {
      const int64_t index = last_of_equals ? length - 1 - turn : turn;
      const std::byte* values =
          lanes.values(lanes.reader.starts, lanes.reader.lane.at(data, index), batch, buffers);
      lanes.kernels.improve(values, batch.count, lanes.ranking, index, best, to);
    }
  }

  void operator()(const Frame& frame) const {
    const LaneReader& reader = lanes.reader;
    auto* to = frame.at<int64_t>(output);
    if (reader.prefers_whole_lanes()) {
      for_each_item(
          frame.team, reader.starts.size(), reader.lane.size(), [&](int64_t lane, int thread) {
            to[lane] = best_of_lane(lanes.start(frame, lane), frame.scratch<ChunkBuffer>(thread));
          });
      return;
    }
    const Pieces batches = reader.batches();
    for_each_item(frame.team, batches.count(), batches.size() * reader.lane.size(),
                  [&](int64_t item, int thread) {
                    best_of_batch(lanes.start(frame, 0), batches[item],
                                  frame.scratch<ChunkBuffer>(thread), to + batches[item].first);
                  });
  }

  RankedLanes lanes;
  bool last_of_equals;
  Address output;
};

struct TopKKernel {
  struct Candidate {
    bool operator<(const Candidate& other) const {
      return key != other.key ? key > other.key : index < other.index;
    }

    int64_t key;
    int64_t index;
  };

  /// Room for candidates, which are thinned out to the best k whenever it is full.
  int64_t capacity() const { return 2 * k + 8; }

  void rank_lane(const Frame& frame, int64_t lane, ChunkBuffer* buffers) const {
    auto* best = reinterpret_cast<Candidate*>(buffers + 2);
    const std::byte* data = lanes.start(frame, lane);
    int64_t count = 0;
    int64_t bar = kLowestKey;
    lanes.scan(data, bar, buffers, [&](int64_t index, int64_t key) {
      best[count++] = {key, index};
      if (count == capacity()) {
        std::nth_element(best, best + k - 1, best + count);
        count = k;
        // A later element that only ties with the last of these loses.
        bar = std::min(best[k - 1].key, ~kLowestKey - 1) + 1;
      }
    });
    std::nth_element(best, best + k - 1, best + count);
    std::sort(best, best + k);
    for (int64_t i = 0; i < k; ++i) {
      if (values) {
        std::memcpy(frame.at<std::byte>(*values) + (lane * k + i) * element_size,
                    lanes.reader.lane.at(data, best[i].index), element_size);
      }
      if (indices) {
        frame.at<int64_t>(*indices)[lane * k + i] = best[i].index;
      }
    }
  }

  void operator()(const Frame& frame) const {
    for_each_item(frame.team, lanes.reader.starts.size(), lanes.reader.lane.size() + 16 * k,
                  [&](int64_t lane, int thread) {
                    rank_lane(frame, lane, frame.scratch<ChunkBuffer>(thread));
                  });
  }

  RankedLanes lanes;
  int64_t k;
  int64_t element_size;
  std::optional<Address> values;
  std::optional<Address> indices;
};

}  // namespace

bool takes_ranking(const Node& node, const Facts& facts) {
  return facts[node.inputs[0]].dtype != DType::uint64;
}

void lower_arg_best(Lowering& lowering, const Node& node) {
  StepBuilder step = lowering.start(node);
  const ArgBest& op = *operator_as<ArgBest>(node);
  const std::vector<bool> along = only_axis(op.axis, lowering.fact(node.inputs[0]));
  ArgBestKernel kernel{{lowering, step, node.inputs[0], along, {op.largest, true}},
                       op.last_of_equals};
  kernel.output = write_by_lanes(lowering, step, node.outputs[0], kernel.lanes.reader, along);
  step.need_scratch(3 * sizeof(ChunkBuffer));
  step.finish("arg_best", std::move(kernel));
}

void lower_top_k(Lowering& lowering, const Node& node) {
  StepBuilder step = lowering.start(node);
  const TopK& op = *operator_as<TopK>(node);
  const Fact& input = lowering.fact(node.inputs[0]);
  const std::vector<bool> along = only_axis(op.axis, input);
  TopKKernel kernel{{lowering, step, node.inputs[0], along, {op.largest, false}},
                    integer_scalar(lowering.fact(node.inputs[1])),
                    static_cast<int64_t>(size_of(input.dtype))};
  for (size_t index = 0; index < node.outputs.size(); ++index) {
    if (node.outputs[index] != kNoValue) {
      (index == 0 ? kernel.values : kernel.indices) =
          write_by_lanes(lowering, step, node.outputs[index], kernel.lanes.reader, along);
    }
  }
  step.need_scratch(2 * sizeof(ChunkBuffer) + kernel.capacity() * sizeof(TopKKernel::Candidate));
  step.finish("top_k", std::move(kernel));
}

}  // namespace lamina::cpu
