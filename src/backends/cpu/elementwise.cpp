// A chain of elementwise nodes with no producer.

#include "backends/cpu/broadcast.h"
#include "backends/cpu/chunks.h"
#include "backends/cpu/routine.h"

namespace lamina::cpu {
namespace {

/// The interpreter reads each operand where it lies, over planes of rows of columns.
struct ChainInPlace {
  struct Axis {
    int64_t size = 1;
    int64_t result = 0;
    std::array<int64_t, Routine::kMostOperands> operands{};
  };

  /// Joins the axes that continue each other in all the tensors. The last two are rows and columns.
  void join_axes(Sizes shape, Axes order, Sizes result, std::span<const Placement> operands) {
    axes.clear();
    axes.reserve(order.size() + 2);
    for (const int index : order) {
      if (shape[index] == 1) {
        continue;
      }
      Axis axis{shape[index], result[index]};
      bool continues = !axes.empty() && axes.back().result == axis.result * axis.size;
      for (size_t operand = 0; operand < operands.size(); ++operand) {
        axis.operands[operand] = operands[operand].strides[index];
        continues =
            continues && axes.back().operands[operand] == axis.operands[operand] * axis.size;
      }
      if (continues) {
        axis.size *= axes.back().size;
        axes.pop_back();
      }
      axes.push_back(axis);
    }
    if (axes.empty() || axes.back().result != 1) {
      axes.push_back({1, 1});
    }
    if (axes.size() == 1) {
      axes.insert(axes.begin(), Axis());
    }
  }

  const Axis& down() const { return axes[axes.size() - 2]; }
  const Axis& across() const { return axes.back(); }

  /// Whether the interpreter can take the columns, and they are long enough for its vectors.
  bool is_efficient() const {
    const auto is_stream = [](int64_t stride) { return stride == 0 || stride == 1; };
    return std::ranges::all_of(across().operands, is_stream) &&
           (across().size >= 16 || down().size == 1) &&
           (axes.size() == 2 || down().size * across().size >= 256);
  }

  void run_block(const Frame& frame, int64_t plane, Range some_rows, Range some_columns) const {
    std::array<Stream, Routine::kMostOperands> streams;
    Block block{frame.at<float>(output), down().result, some_rows.count, some_columns.count};
    for (int operand = 0; operand < routine.operand_count; ++operand) {
      streams[operand] = {frame.at<const float>(inputs[operand]), down().operands[operand],
                          across().operands[operand]};
    }
    const auto advance = [&](const Axis& axis, int64_t index) {
      block.data += index * axis.result;
      for (int operand = 0; operand < routine.operand_count; ++operand) {
        streams[operand].data += index * axis.operands[operand];
      }
    };
    advance(across(), some_columns.first);
    advance(down(), some_rows.first);
    for (size_t axis = axes.size() - 2; axis-- > 0; plane /= axes[axis].size) {
      advance(axes[axis], plane % axes[axis].size);
    }
    interpret(routine, block, streams.data());
  }

  void operator()(const Frame& frame) const {
    const int64_t blocks = rows.count() * columns.count();
    for_each_item(frame.team, planes * blocks, rows.size() * columns.size(),
                  [&](int64_t item, int /*thread*/) {
                    run_block(frame, item / blocks, rows[item % blocks / columns.count()],
                              columns[item % columns.count()]);
                  });
  }

  decltype(Kernels::interpret) interpret;
  Routine routine;
  std::array<Address, Routine::kMostOperands> inputs;
  Address output;
  std::vector<Axis> axes;
  int64_t planes = 1;
  Pieces rows;
  Pieces columns;
};

/// For short or strided columns: the operands are written out, a chunk of the result at a time.
struct ChainInChunks {
  void operator()(const Frame& frame) const {
    for_each_item(frame.team, chunks.count(), chunks.size(), [&](int64_t item, int thread) {
      const Range range = chunks[item];
      std::array<Stream, Routine::kMostOperands> streams;
      for (size_t index = 0; index < operands.size(); ++index) {
        const auto& [address, reader] = operands[index];
        const auto* data = frame.at<const std::byte>(address);
        const void* chunk =
            reader.is_uniform()
                ? data
                : reader.read(data, range, frame.scratch<ChunkBuffer>(thread)[index]);
        streams[index] = {static_cast<const float*>(chunk), 0, reader.is_uniform() ? 0 : 1};
      }
      interpret(routine, {frame.at<float>(output) + range.first, 0, 1, range.count},
                streams.data());
    });
  }

  decltype(Kernels::interpret) interpret;
  Routine routine;
  Address output;
  Pieces chunks;
  std::vector<std::pair<Address, ChunkReader>> operands;
};

}  // namespace

void lower_elementwise(Lowering& lowering, const Node& node) {
  StepBuilder step = lowering.start(node);
  const ValueId result = node.outputs[0];
  const Shape& shape = lowering.fact(result).shape;
  const Order order = natural_order(lowering, node.epilogue.operands, shape);
  const size_t count = node.epilogue.operands.size();
  ChainInPlace chain{lowering.kernels.interpret,
                     make_routine(node.epilogue, static_cast<int>(count))};
  std::array<Placement, Routine::kMostOperands> places;
  for (size_t index = 0; index < count; ++index) {
    places[index] = read_stretched(lowering, step, node.epilogue.operands[index], shape, order);
    chain.inputs[index] = places[index].address;
  }
  const std::span operands(places.data(), count);
  Strides dense = strides_in(shape, order);
  chain.join_axes(shape, order, dense, operands);

  if (!chain.is_efficient()) {
    ChainInChunks chunked{chain.interpret, std::move(chain.routine),
                          step.write(result, lowering.builder.allocate(result, std::move(dense))),
                          Pieces(element_count(shape), 2 * kChunkValues, 16)};
    chunked.operands.reserve(count);
    for (const Placement& operand : operands) {
      chunked.operands.emplace_back(
          operand.address,
          ChunkReader(lowering.kernels.isa, DType::float32, shape, operand.strides, order));
    }
    step.need_scratch(count * sizeof(ChunkBuffer));
    step.finish("elementwise", flushing(std::move(chunked)));
    return;
  }
  const Placement& placement = lowering.allocate(result, order);
  chain.output = step.write(result, placement);
  if (placement.strides != dense) {  // It lies inside a Concat.
    chain.join_axes(shape, order, placement.strides, operands);
  }
  const int64_t width = chain.across().size;
  chain.planes = element_count(shape) / width / chain.down().size;
  chain.columns = Pieces(width, kTaskValues, lowering.kernels.lanes);
  chain.rows = Pieces(chain.down().size, kTaskValues / width);
  step.finish("elementwise", flushing(std::move(chain)));
}

}  // namespace lamina::cpu
