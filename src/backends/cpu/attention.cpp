// Attention, the standard's and the fused one. A task is some queries of one head.

#include "ops/attention.h"

#include "backends/cpu/copy.h"
#include "backends/cpu/kernels/staged.h"
#include "backends/cpu/kernels/transformer.h"
#include "backends/cpu/transformer.h"
#include "ops/fused_attention.h"

namespace lamina::cpu {
namespace {

/// A matrix for each head of each of the batch.
struct HeadMatrices {
  HeadMatrices() = default;

  /// There is a stride for each leading axis, then for the rows and the columns.
  HeadMatrices(Address start, Sizes leading, Sizes strides)
      : address(start),
        heads(leading, strides, row_major(leading.size())),
        row_stride(strides[leading.size()]),
        column_stride(strides.back()) {}

  template <class T>
  Strided<T> of(const Frame& frame, int64_t head) const {
    return {frame.at<T>(address) + heads.offset(head), row_stride, column_stride};
  }

  Address address;
  Walk heads;
  int64_t row_stride = 0;
  int64_t column_stride = 0;
};

struct AttentionStep {
  struct Mask {
    HeadMatrices matrices;
    bool is_flags;
    FusedAttention::Mask rule;
  };

  struct Factor {
    Address address;
    bool divides;
  };

  void operator()(const Frame& frame) const {
    for (const Copy& copy : cache_updates) {
      copy(frame);
    }
    double scale = common.scale;
    for (const auto& [address, divides] : factors) {
      const double factor = *frame.at<const float>(address);
      scale = divides ? scale / factor : scale * factor;
    }
    if (key_counts) {
      Attention::check_key_counts(
          {frame.at<const int64_t>(*key_counts), static_cast<size_t>(head_count / batch_heads)},
          cache_keys);
    }
    for_each_item(frame.team, head_count * blocks.count(), block_values,
                  [&](int64_t item, int thread) {
                    // Under a causal mask the last block has the most to do, so it starts first.
                    const Range block = blocks[blocks.count() - 1 - item % blocks.count()];
                    run(frame, item / blocks.count(), block, static_cast<float>(scale), thread);
                  });
  }

  void run(const Frame& frame, int64_t index, Range block, float scale, int thread) const {
    std::array<ScoreMask, FusedAttention::kMostMasks> changes;
    for (size_t number = 0; number < masks.size(); ++number) {
      const auto& [matrices, is_flags, rule] = masks[number];
      if (is_flags) {
        changes[number] = {{},
                           matrices.of<const uint8_t>(frame, index).from(block.first, 0),
                           rule.fills_where,
                           rule.fill};
      } else {
        changes[number].addends = matrices.of<const float>(frame, index).from(block.first, 0);
      }
    }
    AttentionHead head = common;
    head.queries = queries.of<const float>(frame, index).from(block.first, 0);
    head.keys = keys.of<const float>(frame, index);
    head.values = values.of<const float>(frame, index);
    head.output.data = output.of<float>(frame, index).at(block.first, 0);
    head.output.stride = output.row_stride;
    head.output.rows = block.count;
    head.scale = scale;
    head.masks = std::span(changes).first(masks.size());
    int64_t position = block.first;
    if (key_counts) {
      const int64_t count = frame.at<const int64_t>(*key_counts)[index / batch_heads];
      head.key_count = std::min(head.key_count, count);
      position += count - common.output.rows;
    }
    head.first_seen += position;
    head.last_seen += position;
    attend(head, frame.scratch<float>(thread));
  }

  /// The sizes and rules of any whole head.
  AttentionHead common;
  int64_t head_count = 0;
  HeadMatrices queries;
  HeadMatrices keys;
  HeadMatrices values;
  HeadMatrices output;
  std::vector<Mask> masks;
  std::vector<Factor> factors;
  std::vector<Copy> cache_updates;
  /// How many of a cache's keys are real, for each run of `batch_heads` heads.
  std::optional<Address> key_counts;
  int64_t batch_heads = 1;
  int64_t cache_keys = 0;
  Pieces blocks;
  int64_t block_values = 0;
  decltype(AttentionKernels::attend) attend = nullptr;
};

/// Cuts the heads into tasks, and adds the step.
void finish_attention(Lowering& lowering, StepBuilder& step, AttentionStep kernel) {
  const AttentionKernels kernels = attention_kernels(lowering.kernels.isa);
  constexpr int64_t kLeast = StagedBlock::kHalf;
  AttentionHead& common = kernel.common;
  const int64_t least = std::min({common.output.rows, common.key_count, common.depth});
  if ((least >= kLeast || stages_always()) && kernels.strip_queries >= kLeast &&
      common.depth <= AttentionHead::kDeepestStaged) {
    common.bfloat16 = lowering.processor.bfloat16;
  }
  AttentionHead largest = common;
  const int64_t queries = largest.output.rows;
  const int64_t depths = largest.depth + largest.output.columns;
  // The more queries a task has, the fewer times the keys are fetched. Their sums must stay in
  // cache.
  int64_t size =
      std::min(AttentionHead::kMostQueries, lowering.processor.level2_bytes / 16 / depths);
  if (const int threads = lowering.builder.threads(); threads > 1) {
    constexpr int64_t kTasksEach = 8;
    size = std::min(size, queries / divide_up(threads * kTasksEach, kernel.head_count));
  }
  kernel.blocks = Pieces(queries, size, kernels.strip_queries);
  largest.output.rows = std::min(queries, kernel.blocks.size());
  // A score costs about what a value of simple work does for each 16 of the depths.
  kernel.block_values = largest.key_count * (largest.output.rows + 3) * divide_up(depths, 16);
  kernel.attend = kernels.attend;
  step.need_scratch(kernels.scratch_floats(largest) * sizeof(float));
  step.finish(largest.bfloat16 != nullptr ? "attention_bf16" : "attention",
              flushing(std::move(kernel)));
}

/// A value whose elements are adjacent along one of its last two axes, or along the very last.
Placement with_adjacent_axis(Lowering& lowering, ValueId id, bool only_last) {
  const Shape& shape = lowering.fact(id).shape;
  const auto suits = [&](const Strides& strides) {
    return strides.back() == 1 || (!only_last && strides[strides.size() - 2] == 1);
  };
  const Placement placement = lowering.builder.placement(id);
  return suits(placement.strides) ? placement
                                  : lowering.builder.laid_out(id, suits, dense_strides(shape));
}

HeadMatrices read_fused_operand(Lowering& lowering, StepBuilder& step, const Node& node,
                                size_t operand) {
  const FusedAttention& op = *operator_as<FusedAttention>(node);
  const ValueId id = node.inputs[FusedAttention::input_of(operand)];
  const Shape& shape = lowering.fact(id).shape;
  const bool is_mask = operand >= FusedAttention::kFirstMask;
  const Placement placement = is_mask || operand == FusedAttention::kQueries
                                  ? lowering.builder.placement(id)
                                  : with_adjacent_axis(lowering, id, false);
  const Shape& frame = lowering.fact(node.inputs[FusedAttention::input_of(operand) + 1]).shape;
  Strides strides(frame.size());
  for (size_t back = 1; back <= shape.size(); ++back) {
    const bool steps = shape[shape.size() - back] > 1 || (!is_mask && back <= 2);
    strides[frame.size() - back] = steps ? placement.strides[shape.size() - back] : 0;
  }
  HeadMatrices matrices(step.read(id, placement), Sizes(frame).first(frame.size() - 2), strides);
  if (!is_mask && op.transposed[operand]) {
    std::swap(matrices.row_stride, matrices.column_stride);
  }
  return matrices;
}

/// The keys or the values as [batch, heads, tokens, depth], joined to the past ones if need be.
Placement read_cache(Lowering& lowering, StepBuilder& step, const Node& node, bool of_values,
                     const Attention::Dimensions& size, std::vector<Copy>& copies) {
  const int64_t depth = of_values ? size.value_depth : size.depth;
  const ValueId id = node.inputs[of_values ? Attention::kValue : Attention::kKey];
  const size_t output = of_values ? Attention::kPresentValue : Attention::kPresentKey;
  const ValueId present = output < node.outputs.size() ? node.outputs[output] : kNoValue;
  const bool joins = size.past > 0 || present != kNoValue;
  Placement recent = joins ? lowering.builder.placement(id)
                           : with_adjacent_axis(lowering, id, lowering.fact(id).rank() == 3);
  step.read(id, recent);
  recent.strides = head_strides(recent.strides, depth);
  if (!joins) {
    return recent;
  }
  TensorType type{DType::float32, {size.batch, size.key_heads, size.keys, depth}};
  Placement all{{}, dense_strides(type.shape)};
  all.address =
      present != kNoValue
          ? step.write(present, lowering.builder.allocate(present, all.strides))
          : step.use(lowering.builder.temporary(element_count(type.shape) * sizeof(float)));
  if (size.past > 0) {
    const ValueId past = node.inputs[of_values ? Attention::kPastValue : Attention::kPastKey];
    const Placement from = lowering.builder.placement(past);
    step.read(past, from);
    type.shape[2] = size.past;
    copies.emplace_back(lowering.kernels, type, from, all);
  }
  type.shape[2] = size.keys - size.past;
  copies.emplace_back(lowering.kernels, type, recent, advanced(all, 2, size.past, type.dtype));
  return all;
}

}  // namespace

bool takes_fused_attention(const Node& node, const Facts& facts) {
  return std::ranges::all_of(node.inputs, [&](ValueId id) { return facts[id].size() > 0; });
}

void lower_fused_attention(Lowering& lowering, const Node& node) {
  StepBuilder step = lowering.start(node);
  const FusedAttention& op = *operator_as<FusedAttention>(node);
  const ValueId result = node.outputs[0];
  const Shape& shape = lowering.fact(result).shape;
  const Sizes leading = Sizes(shape).first(shape.size() - 2);
  const Sizes keys =
      Sizes(lowering.fact(node.inputs[FusedAttention::input_of(FusedAttention::kKeys)]).shape)
          .last(2);
  const size_t token_axis = op.transposed[FusedAttention::kKeys] ? 1 : 0;
  AttentionStep kernel{{.output = {.rows = shape[leading.size()], .columns = shape.back()},
                        .key_count = keys[token_axis],
                        .depth = keys[1 - token_axis],
                        .first_seen = -Attention::kUnbounded,
                        .last_seen = Attention::kUnbounded,
                        .zero_rows = op.zeroes_nan ? ZeroRows::undefined : ZeroRows::none},
                       element_count(leading)};
  kernel.queries = read_fused_operand(lowering, step, node, FusedAttention::kQueries);
  kernel.keys = read_fused_operand(lowering, step, node, FusedAttention::kKeys);
  kernel.values = read_fused_operand(lowering, step, node, FusedAttention::kValues);
  for (size_t number = 0; number < op.masks.size(); ++number) {
    const size_t operand = FusedAttention::kFirstMask + number;
    const DType dtype = lowering.fact(node.inputs[FusedAttention::input_of(operand)]).dtype;
    kernel.masks.push_back({read_fused_operand(lowering, step, node, operand),
                            dtype == DType::boolean, op.masks[number]});
  }
  for (size_t number = 0; number < op.divides.size(); ++number) {
    const ValueId id = node.inputs[op.first_factor() + number];
    kernel.factors.push_back({step.read(id, lowering.builder.placement(id)), op.divides[number]});
  }
  const Placement placement = lowering.builder.allocate(
      result, op.result_order.empty()
                  ? dense_strides(shape)
                  : strides_in(shape, lowering.free_order(result, op.result_order)));
  kernel.output = {step.write(result, placement), leading, placement.strides};
  finish_attention(lowering, step, std::move(kernel));
}

bool takes_attention(const Node& node, const Facts& facts) {
  const auto is_plain = [&](size_t input) {
    const Fact& fact = facts[node.inputs[input]];
    return fact.size() > 0 && (fact.dtype == DType::float32 || fact.dtype == DType::boolean);
  };
  const bool shows_scores =
      node.outputs.size() > Attention::kScores && node.outputs[Attention::kScores] != kNoValue;
  return is_plain(Attention::kQuery) && is_plain(Attention::kKey) && is_plain(Attention::kValue) &&
         (node.input(Attention::kMask) == kNoValue || is_plain(Attention::kMask)) &&
         node.outputs[Attention::kResult] != kNoValue && !shows_scores;
}

void lower_attention(Lowering& lowering, const Node& node) {
  StepBuilder step = lowering.start(node);
  const Attention& op = *operator_as<Attention>(node);
  const Attention::Dimensions size = op.dimensions(lowering.arguments(node));
  AttentionStep kernel{{.output = {.rows = size.queries, .columns = size.value_depth},
                        .key_count = size.keys,
                        .depth = size.depth,
                        .scale = static_cast<float>(op.scale_for(size.depth)),
                        .softcap = op.softcap,
                        .first_seen = size.past - op.reach_back,
                        .last_seen = size.past + op.reach_ahead,
                        .zero_rows = ZeroRows::hidden},
                       size.batch * size.heads};
  const std::array heads = {size.batch, size.heads};
  const ValueId query = node.inputs[Attention::kQuery];
  const Placement queries = lowering.builder.placement(query);
  kernel.queries = {step.read(query, queries), heads, head_strides(queries.strides, size.depth)};
  const auto shared_by_groups = [&](bool of_values) {
    Placement cache = read_cache(lowering, step, node, of_values, size, kernel.cache_updates);
    cache.strides.insert(cache.strides.begin() + 2, 0);
    return HeadMatrices(cache.address,
                        std::array{size.batch, size.key_heads, size.heads / size.key_heads},
                        cache.strides);
  };
  kernel.keys = shared_by_groups(false);
  kernel.values = shared_by_groups(true);
  if (const ValueId id = node.input(Attention::kMask); id != kNoValue) {
    const Fact& mask = lowering.fact(id);
    const Placement placement = lowering.builder.placement(id);
    kernel.common.key_count = mask.rank() > 0 ? mask.shape.back() : size.keys;
    const std::array scores = {size.batch, size.heads, size.queries, kernel.common.key_count};
    kernel.masks.push_back({{step.read(id, placement), heads,
                             broadcast_strides(mask.shape, placement.strides, scores)},
                            mask.dtype == DType::boolean,
                            {false, -std::numeric_limits<float>::infinity()}});
  }
  if (const ValueId id = node.input(Attention::kKeyCounts); id != kNoValue) {
    kernel.key_counts = step.read(id, lowering.builder.dense(id));
    kernel.batch_heads = size.heads;
    kernel.cache_keys = size.keys;
  }
  // The heads of a token lie together, as the projection that follows wants them.
  const ValueId result = node.outputs[Attention::kResult];
  const Shape& shape = lowering.fact(result).shape;
  const Placement placement = lowering.builder.allocate(
      result, shape.size() == 3 ? dense_strides(shape)
                                : strides_in(shape, lowering.free_order(result, {0, 2, 1, 3})));
  kernel.output = {step.write(result, placement), heads,
                   head_strides(placement.strides, size.value_depth)};
  finish_attention(lowering, step, std::move(kernel));
}

}  // namespace lamina::cpu
