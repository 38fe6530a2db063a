// QuantizeLinear, DequantizeLinear, DynamicQuantizeLinear, and arithmetic between two of them.
// The conversions keep denormal numbers, so that they round as the specification does.

#include <cmath>

#include "backends/cpu/quantized.h"
#include "backends/cpu/routine.h"
#include "backends/cpu/tasks.h"
#include "ops/numbers.h"

namespace lamina::cpu {
namespace {

/// The value without gaps, in that order.
Placement dense_in(Lowering& lowering, ValueId id, const Order& order) {
  const Shape& shape = lowering.fact(id).shape;
  return lowering.builder.laid_out(
      id, [&](const Strides& strides) { return joint_stride(shape, strides, order) == 1; },
      strides_in(shape, order));
}

Address write_dense_in(Lowering& lowering, StepBuilder& step, ValueId id, const Order& order) {
  return step.write(id, lowering.builder.allocate(id, strides_in(lowering.fact(id).shape, order)));
}

/// Axes of a conversion through which one index runs, with the strides of its three arrays.
struct ConversionAxis {
  int64_t size = 1;
  int64_t from = 1;
  int64_t to = 1;
  int64_t parameter = 0;
  /// How many neighbours share a scale.
  int64_t block = 1;
};

class LinearConverter {
 public:
  LinearConverter(Lowering& lowering, StepBuilder& step, const Node& node)
      : scale_(lowering, step, node.inputs[1]), zero_(lowering, step, node.input(2)) {
    const Fact& input = lowering.fact(node.inputs[0]);
    const DType result = lowering.fact(node.outputs[0]).dtype;
    const QuantizedKernels& kernels = quantized_kernels(lowering.kernels.isa);
    const bool quantizes = operator_as<QuantizeLinear>(node) != nullptr;
    convert_ = quantizes ? kernels.quantize : kernels.dequantize;
    integers_ = quantizes ? result : input.dtype;
    from_size_ = static_cast<int64_t>(size_of(input.dtype));
    to_size_ = static_cast<int64_t>(size_of(result));

    const Order order = lowering.order(node.inputs[0]);
    const Placement from = lowering.builder.laid_out(
        node.inputs[0],
        [&](const Strides& strides) {
          const Walk walk(input.shape, strides, order);
          return walk.strides.empty() || walk.strides.back() == 1;
        },
        strides_in(input.shape, order));
    const Placement to = lowering.allocate(node.outputs[0], order);
    from_ = step.read(node.inputs[0], from);
    to_ = step.write(node.outputs[0], to);
    const LinearConversion& op = *operator_as<LinearConversion>(node);
    const auto [strides, blocked_axis] = op.spread(lowering.arguments(node));
    for (const int axis : order) {
      add_axis({input.shape[axis], from.strides[axis], to.strides[axis], strides[axis],
                axis == blocked_axis ? op.block_size : 1});
    }
    if (!outer_.empty() && outer_.back().from == 1 && outer_.back().to == 1) {
      inner_ = outer_.back();
      outer_.pop_back();
    }
    rows_ = input.size() / inner_.size;
    pieces_ = Pieces(inner_.size, kTaskValues, 4 * lowering.kernels.lanes);
  }

  void operator()(const Frame& frame) const {
    for_each_item(frame.team, rows_ * pieces_.count(), pieces_.size(), [&](int64_t item, int) {
      int64_t from = 0;
      int64_t to = 0;
      int64_t parameter = 0;
      int64_t row = item / pieces_.count();
      for (auto axis = outer_.rbegin(); axis != outer_.rend(); row /= axis++->size) {
        from += row % axis->size * axis->from;
        to += row % axis->size * axis->to;
        parameter += row % axis->size / axis->block * axis->parameter;
      }
      const Range piece = pieces_[item % pieces_.count()];
      const bool each = inner_.parameter == 1 && inner_.block == 1;
      const bool at_once = each || inner_.parameter == 0;
      for (int64_t at = piece.first, count = 0; at < piece.end(); at += count) {
        count =
            std::min(piece.end() - at, at_once ? piece.count : inner_.block - at % inner_.block);
        const int64_t index = parameter + at / inner_.block * inner_.parameter;
        convert_(integers_, {frame.at<const std::byte>(from_) + (from + at) * from_size_,
                             frame.at<std::byte>(to_) + (to + at) * to_size_, count,
                             static_cast<const float*>(scale_.at(frame, index)),
                             zero_.at(frame, index), each});
      }
    });
  }

 private:
  void add_axis(const ConversionAxis& axis) {
    if (axis.size == 1) {
      return;
    }
    ConversionAxis* last = outer_.empty() ? nullptr : &outer_.back();
    if (last != nullptr && last->block == 1 && axis.block == 1 &&
        last->from == axis.from * axis.size && last->to == axis.to * axis.size &&
        last->parameter == axis.parameter * axis.size) {
      *last = {last->size * axis.size, axis.from, axis.to, axis.parameter};
    } else {
      outer_.push_back(axis);
    }
  }

  Parameter scale_;
  Parameter zero_;
  decltype(QuantizedKernels::quantize) convert_;
  DType integers_;
  Address from_;
  Address to_;
  int64_t from_size_;
  int64_t to_size_;
  std::vector<ConversionAxis> outer_;
  /// Adjacent in the data and in the result.
  ConversionAxis inner_;
  int64_t rows_;
  Pieces pieces_;
};

struct DynamicQuantizer {
  using Bounds = std::array<float, 2>;

  void operator()(const Frame& frame) const {
    const auto* from = frame.at<const float>(input);
    auto* found = frame.at<Bounds>(bounds);
    frame.team.parallel(pieces.count(), [&](int64_t task, int) {
      found[task] = kernels->range(from + pieces[task].first, pieces[task].count);
    });
    double low = 0;
    double high = 0;
    for (const Bounds& piece : std::span(found, pieces.count())) {
      low = Reals::minimum(low, piece[0]);
      high = Reals::maximum(high, piece[1]);
    }
    const Quantization how =
        DynamicQuantizeLinear::choose(static_cast<float>(low), static_cast<float>(high));
    *frame.at<float>(outputs[1]) = how.scale;
    *frame.at<uint8_t>(outputs[2]) = how.zero;
    frame.team.parallel(pieces.count(), [&](int64_t task, int) {
      const Range piece = pieces[task];
      quantize_run(*kernels, how, from + piece.first, piece.count,
                   frame.at<uint8_t>(outputs[0]) + piece.first);
    });
  }

  const QuantizedKernels* kernels;
  /// None if the input is empty.
  Pieces pieces;
  Address input;
  Address bounds;
  std::array<Address, 3> outputs;
};

/// Whether the quick sum, which joins the two scales first, rounds as the file's nodes do in all
/// but a rare case.
bool may_join_scales(const Quantization& operand, const Quantization& result) {
  const auto is_power_of_two = [](float scale) {
    int exponent = 0;
    return std::frexp(scale, &exponent) == 0.5F;
  };
  // Beyond this, the zero points would cancel with too great an error.
  constexpr double kGreatestRatio = 16;
  const double ratio = static_cast<double>(operand.scale) / result.scale;
  if (ratio > kGreatestRatio) {
    return false;
  }
  // With a simple fraction many sums are ties, which each rounding on the way decides anew.
  bool is_simple = false;
  for (int denominator = 1; denominator <= 32; ++denominator) {
    is_simple = is_simple || std::abs(std::remainder(ratio * denominator, 1)) < 1e-5;
  }
  return !is_simple || (is_power_of_two(operand.scale) && is_power_of_two(result.scale));
}

/// The commonest chain, a residual's, if this is one.
std::optional<ByteSum> as_byte_sum(const Node& node) {
  const QuantizedChain& op = *operator_as<QuantizedChain>(node);
  const std::vector<Instruction>& code = node.epilogue.code;
  const auto may_join = [&](const Quantization& operand) {
    return may_join_scales(operand, op.result);
  };
  if (op.operands.size() != 2 || !std::ranges::all_of(op.operands, may_join) || code.empty() ||
      code[0].function != Function::add ||
      !std::ranges::is_permutation(std::span(code[0].arguments).first(2),
                                   std::array{Source::operand(0), Source::operand(1)})) {
    return std::nullopt;
  }
  ByteSum sum{.operands = {op.operands[0], op.operands[1]}, .result = op.result};
  if (code.size() == 2 && code[1].function == Function::relu &&
      code[1].arguments[0] == Source::instruction(0)) {
    sum.low = 0;
  } else if (code.size() > 1) {
    return std::nullopt;
  }
  return sum;
}

struct ByteAdder {
  void operator()(const Frame& frame) const {
    frame.team.parallel(pieces.count(), [&](int64_t task, int /*thread*/) {
      const auto [first, count] = pieces[task];
      ByteSum part = whole;
      part.from = {frame.at<const uint8_t>(inputs[0]) + first,
                   frame.at<const uint8_t>(inputs[1]) + first};
      part.to = frame.at<uint8_t>(output) + first;
      part.count = count;
      add(part);
    });
  }

  decltype(QuantizedKernels::add) add;
  ByteSum whole;
  Pieces pieces;
  std::array<Address, 2> inputs;
  Address output;
};

struct ChainRunner {
  /// Values at a time, so that the floats of a few operands stay in the first-level cache.
  static constexpr int64_t kChunk = 1024;

  void operator()(const Frame& frame) const {
    for_each_item(frame.team, chunks.count(), kChunk, [&](int64_t item, int thread) {
      const auto [first, count] = chunks[item];
      auto* floats = frame.scratch<float>(thread);
      std::array<Stream, Routine::kMostOperands> streams;
      for (size_t index = 0; index < inputs.size(); ++index) {
        const Quantization& how = op->operands[index];
        const auto zero = static_cast<uint8_t>(how.zero);
        float* to = floats + (index + 1) * kChunk;
        kernels->dequantize(how.dtype, {frame.at<const uint8_t>(inputs[index]) + first, to, count,
                                        &how.scale, &zero});
        streams[index] = {to, count, 1};
      }
      interpret(routine, {floats, count, 1, count}, streams.data());
      quantize_run(*kernels, op->result, floats, count, frame.at<uint8_t>(output) + first);
    });
  }

  const QuantizedKernels* kernels;
  decltype(Kernels::interpret) interpret;
  /// The plan keeps its graph alive.
  const QuantizedChain* op;
  Routine routine;
  Pieces chunks;
  std::vector<Address> inputs;
  Address output;
};

}  // namespace

void quantize_run(const QuantizedKernels& kernels, const Quantization& how, const float* from,
                  int64_t count, uint8_t* to) {
  const auto zero = static_cast<uint8_t>(how.zero);
  kernels.quantize(how.dtype, {from, to, count, &how.scale, &zero});
}

bool takes_linear_conversion(const Node& node, const Facts& facts) {
  const auto* quantize = operator_as<QuantizeLinear>(node);
  if (quantize != nullptr && quantize->precision != DType::undefined &&
      quantize->precision != DType::float32) {
    return false;
  }
  return facts[quantize != nullptr ? node.inputs[0] : node.outputs[0]].dtype == DType::float32 &&
         facts[node.inputs[1]].dtype == DType::float32;
}

void lower_linear_conversion(Lowering& lowering, const Node& node) {
  StepBuilder step = lowering.start(node);
  Kernel kernel = LinearConverter(lowering, step, node);
  step.finish(operator_as<QuantizeLinear>(node) != nullptr ? "quantize" : "dequantize",
              std::move(kernel));
}

void lower_dynamic_quantize(Lowering& lowering, const Node& node) {
  StepBuilder step = lowering.start(node);
  PlanBuilder& builder = lowering.builder;
  const ValueId input = node.inputs[0];
  const int64_t size = lowering.fact(input).size();
  const Order order = size > 0 ? lowering.order(input) : row_major(lowering.fact(input).rank());
  DynamicQuantizer kernel{&quantized_kernels(lowering.kernels.isa)};
  if (size > 0) {
    kernel.pieces = Pieces(size, 2 * kTaskValues, 4 * lowering.kernels.lanes);
  }
  kernel.input =
      step.read(input, size > 0 ? dense_in(lowering, input, order) : builder.placement(input));
  kernel.bounds =
      step.use(builder.temporary((kernel.pieces.count() + 1) * sizeof(DynamicQuantizer::Bounds)));
  for (size_t index = 0; index < kernel.outputs.size(); ++index) {
    const ValueId id = index < node.outputs.size() ? node.outputs[index] : kNoValue;
    kernel.outputs[index] =
        id != kNoValue && lowering.fact(id).size() > 0
            ? write_dense_in(lowering, step, id, index == 0 ? order : Order())
            : step.use(builder.temporary(std::max<int64_t>(index == 0 ? size : 0, sizeof(float))));
  }
  step.finish("dynamic_quantize", kernel);
}

void lower_quantized_chain(Lowering& lowering, const Node& node) {
  StepBuilder step = lowering.start(node);
  const Order order = lowering.order(node.inputs[0]);
  const int64_t unit = 4 * lowering.kernels.lanes;
  ChainRunner kernel{&quantized_kernels(lowering.kernels.isa), lowering.kernels.interpret,
                     operator_as<QuantizedChain>(node),
                     make_routine(node.epilogue, static_cast<int>(node.inputs.size())),
                     Pieces(lowering.fact(node.outputs[0]).size(), ChainRunner::kChunk, unit)};
  kernel.inputs.reserve(node.inputs.size());
  for (const ValueId id : node.inputs) {
    kernel.inputs.push_back(step.read(id, dense_in(lowering, id, order)));
  }
  kernel.output = write_dense_in(lowering, step, node.outputs[0], order);
  if (const std::optional<ByteSum> sum = as_byte_sum(node)) {
    const Pieces pieces(lowering.fact(node.outputs[0]).size(), 2 * kTaskValues, unit);
    step.finish("quantized_elementwise", flushing(ByteAdder{kernel.kernels->add,
                                                            *sum,
                                                            pieces,
                                                            {kernel.inputs[0], kernel.inputs[1]},
                                                            kernel.output}));
    return;
  }
  step.need_scratch((node.inputs.size() + 1) * ChainRunner::kChunk * sizeof(float));
  step.finish("quantized_elementwise", flushing(std::move(kernel)));
}

}  // namespace lamina::cpu
