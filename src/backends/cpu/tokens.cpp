// What is done to each token by itself: LayerNormalization, RMSNormalization and RotaryEmbedding.

#include "backends/cpu/finisher.h"
#include "backends/cpu/kernels/transformer.h"
#include "backends/cpu/transformer.h"
#include "ops/attention.h"
#include "ops/normalization.h"

namespace lamina::cpu {
namespace {

class RowNormalizer {
 public:
  RowNormalizer(Lowering& lowering, StepBuilder& step, const Node& node, size_t axis, float epsilon)
      : centres_(operator_as<LayerNormalization>(node) != nullptr),
        epsilon_(epsilon),
        normalize_(token_kernels(lowering.kernels.isa).normalize) {
    const Shape& shape = lowering.fact(node.inputs[0]).shape;
    const Grid grid{shape, row_major(shape.size()), axis - std::min<size_t>(axis, 1), axis};
    const Axes outer = Axes(grid.order).first(axis);
    length_ = extent(shape, grid.columns());
    const Strides dense = dense_strides(shape);
    const Placement input = lowering.builder.laid_out(
        node.inputs[0],
        [&](const Strides& strides) { return joint_stride(shape, strides, grid.columns()) == 1; },
        dense);
    input_ = step.read(node.inputs[0], input);
    input_rows_ = Walk(shape, input.strides, outer);
    tasks_ = Pieces(extent(shape, outer), kTaskValues / length_);
    if (node.outputs[0] != kNoValue) {
      read_parameters(lowering, step, node, grid);
    }
    for (size_t index = 0; index < node.outputs.size(); ++index) {
      if (const ValueId id = node.outputs[index]; id != kNoValue) {
        outputs_[index] =
            step.write(id, lowering.builder.allocate(id, dense_strides(lowering.fact(id).shape)));
      }
    }
  }

  void operator()(const Frame& frame) const {
    const auto find = [&](const std::optional<Address>& address, int64_t offset) {
      return address ? frame.at<float>(*address) + offset : nullptr;
    };
    // One stride leads through a run of this many rows.
    const bool has_axes = !input_rows_.sizes.empty();
    const int64_t run = has_axes ? input_rows_.sizes.back() : 1;
    const int64_t stride = has_axes ? input_rows_.strides.back() : 0;
    frame.team.parallel(tasks_.count(), [&](int64_t task, int /*thread*/) {
      const Range rows = tasks_[task];
      for (int64_t row = rows.first; row < rows.end();) {
        const int64_t count = std::min(rows.end() - row, run - row % run);
        normalize_(
            {{frame.at<const float>(input_) + input_rows_.offset(row), stride, count, length_},
             centres_,
             epsilon_,
             find(parameters_[0], 0),
             find(parameters_[1], 0),
             find(outputs_[0], row * length_),
             find(outputs_[1], row),
             find(outputs_[2], row)});
        row += count;
      }
      finisher_.run_rest(frame,
                         {find(outputs_[0], rows.first * length_), length_, rows.count, length_},
                         rows.first, 0);
    });
  }

 private:
  /// The kernel applies a scale and a bias that are each one whole row, and the finisher any other.
  void read_parameters(Lowering& lowering, StepBuilder& step, const Node& node, const Grid& grid) {
    FinisherBuilder builder(lowering, step, grid);
    bool in_kernel = true;
    for (size_t index = 0; index < parameters_.size() && node.input(index + 1) != kNoValue;
         ++index) {
      const ValueId id = node.inputs[index + 1];
      const Fact& fact = lowering.fact(id);
      const size_t row_axes = std::min(fact.shape.size(), grid.columns().size());
      in_kernel = in_kernel && fact.size() == length_ &&
                  element_count(Sizes(fact.shape).last(row_axes)) == length_;
      if (in_kernel) {
        parameters_[index] = step.read(id, lowering.builder.dense(id));
      } else {
        builder.then(index == 0 ? Function::multiply : Function::add, builder.operand(id));
      }
    }
    finisher_ = std::move(builder).finish(node.epilogue, false);
  }

  bool centres_;
  float epsilon_;
  decltype(TokenKernels::normalize) normalize_;
  int64_t length_ = 0;
  Address input_;
  Walk input_rows_;
  Pieces tasks_;
  std::array<std::optional<Address>, 2> parameters_;
  std::array<std::optional<Address>, 3> outputs_;
  Finisher finisher_;
};

struct Rotator {
  void operator()(const Frame& frame) const {
    const int64_t* rows = positions ? frame.at<const int64_t>(*positions) : nullptr;
    RotaryEmbedding::check_positions({rows, position_count}, table_rows);
    for_each_item(frame.team, size.batch * size.tokens, size.heads * size.depth,
                  [&](int64_t item, int /*thread*/) {
                    const std::array<int64_t, 3> index = {item / size.tokens, 0,
                                                          item % size.tokens};
                    const int64_t listed = index[0] * list_strides[0] + index[2] * list_strides[1];
                    const int64_t angles = (rows != nullptr ? rows[listed] : listed) * size.pairs;
                    rotate({{frame.at<const float>(input.address) + offset_of(index, input.strides),
                             input.strides[1], size.heads, size.depth},
                            frame.at<const float>(cosines) + angles,
                            frame.at<const float>(sines) + angles,
                            size.pairs,
                            interleaved,
                            frame.at<float>(output.address) + offset_of(index, output.strides),
                            output.strides[1]});
                  });
  }

  RotaryEmbedding::Dimensions size;
  bool interleaved;
  decltype(TokenKernels::rotate) rotate;
  /// As [batch, heads, tokens, depth].
  Placement input;
  Placement output;
  Address cosines;
  Address sines;
  std::optional<Address> positions;
  size_t position_count = 0;
  int64_t table_rows = 0;
  /// Along the batch and the tokens: of the positions, or else of the tables' rows.
  Strides list_strides;
};

}  // namespace

void lower_row_normalization(Lowering& lowering, const Node& node) {
  const auto* layer = operator_as<LayerNormalization>(node);
  const auto* rms = layer == nullptr ? operator_as<RmsNormalization>(node) : nullptr;
  const Shape& shape = lowering.fact(node.inputs[0]).shape;
  const size_t axis =
      ((layer != nullptr ? layer->axis : rms->axis) + std::ssize(shape)) % shape.size();
  // A row that is far too long for the cache is better shared between threads.
  constexpr int64_t kLongestRow = 1 << 16;
  if (layer != nullptr && element_count(Sizes(shape).subspan(axis)) > kLongestRow &&
      takes_normalization(node, lowering.builder.facts())) {
    lower_normalization(lowering, node);
    return;
  }
  StepBuilder step = lowering.start(node);
  Kernel kernel = flushing(
      RowNormalizer(lowering, step, node, axis, layer != nullptr ? layer->epsilon : rms->epsilon));
  step.finish(layer != nullptr ? "layer_normalization" : "rms_normalization", std::move(kernel));
}

bool takes_rotation(const Node& node, const Facts& facts) {
  return facts[node.inputs[0]].dtype == DType::float32;
}

void lower_rotation(Lowering& lowering, const Node& node) {
  StepBuilder step = lowering.start(node);
  const RotaryEmbedding& op = *operator_as<RotaryEmbedding>(node);
  Rotator kernel{op.dimensions(lowering.arguments(node)), op.interleaved,
                 token_kernels(lowering.kernels.isa).rotate};
  const ValueId data = node.inputs[0];
  const Strides dense = dense_strides(lowering.fact(data).shape);
  const Placement input = lowering.builder.laid_out(
      data, [](const Strides& strides) { return strides.back() == 1; }, dense);
  kernel.input = {step.read(data, input), head_strides(input.strides, kernel.size.depth)};
  kernel.cosines = step.read(node.inputs[1], lowering.builder.dense(node.inputs[1]));
  kernel.sines = step.read(node.inputs[2], lowering.builder.dense(node.inputs[2]));
  Sizes listed = Sizes(lowering.fact(node.inputs[1]).shape).first(2);
  if (const ValueId id = node.input(3); id != kNoValue) {
    kernel.positions = step.read(id, lowering.builder.dense(id));
    kernel.position_count = lowering.fact(id).size();
    kernel.table_rows = listed[0];
    listed = lowering.fact(id).shape;
  }
  kernel.list_strides = broadcast_strides(listed, dense_strides(listed),
                                          std::array{kernel.size.batch, kernel.size.tokens});
  const ValueId result = node.outputs[0];
  kernel.output = {step.write(result, lowering.builder.allocate(result, dense)),
                   head_strides(dense, kernel.size.depth)};
  step.finish("rotary_embedding", flushing(std::move(kernel)));
}

}  // namespace lamina::cpu
