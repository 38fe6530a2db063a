// A chain of elementwise nodes with no producer.

#include "backends/cpu/finisher.h"

namespace lamina::cpu {
namespace {

/// The order of the largest operand that is computed in the run, so that most need no copy.
Order natural_order(const Lowering& lowering, const Node& node) {
  const Shape& shape = lowering.fact(node.outputs[0]).shape;
  const auto weight = [&](ValueId id) {
    const Fact& fact = lowering.fact(id);
    // Between equals, a layout that a kernel chose beats the one that an input came in.
    return std::tuple(!fact.value, fact.size(), lowering.order(id) != row_major(fact.rank()));
  };
  const ValueId lead = std::ranges::max(node.epilogue.operands, {}, weight);
  return order_of(shape, broadcast_strides(lowering.fact(lead).shape,
                                           lowering.builder.placement(lead).strides, shape));
}

/// The longest columns, and then the longest rows, that the result and its operands allow.
Grid widest_grid(const Lowering& lowering, const Node& node, const Order& order,
                 const Strides& result) {
  const Shape& shape = lowering.fact(node.outputs[0]).shape;
  Grid grid{shape, order, order.size(), order.size()};
  // The fastest axis that has more than one element is a column whatever the operands say, unless
  // the result has gaps along it.
  while (grid.first_column_axis > 0 && extent(shape, grid.columns()) == 1 &&
         (shape[order[grid.first_column_axis - 1]] == 1 ||
          result[order[grid.first_column_axis - 1]] == 1)) {
    grid.first_row_axis = --grid.first_column_axis;
  }
  std::vector<Strides> layouts{result};
  for (const ValueId id : node.epilogue.operands) {
    const Shape& own = lowering.fact(id).shape;
    Strides strides = broadcast_strides(own, lowering.builder.placement(id).strides, shape);
    if (!grid.admits(strides)) {  // It will be copied to the result's order.
      strides = broadcast_strides(own, grid.strides_for(own), shape);
    }
    layouts.push_back(std::move(strides));
  }
  const auto try_grid = [&](size_t first_row_axis, size_t first_column_axis) {
    const Grid trial{shape, order, first_row_axis, first_column_axis};
    const bool fits =
        std::ranges::all_of(layouts, [&](const Strides& strides) { return trial.admits(strides); });
    if (fits) {
      grid = trial;
    }
    return fits;
  };
  while (grid.first_column_axis > 0 &&
         try_grid(grid.first_column_axis - 1, grid.first_column_axis - 1)) {
  }
  while (grid.first_row_axis > 0 && try_grid(grid.first_row_axis - 1, grid.first_column_axis)) {
  }
  return grid;
}

}  // namespace

void lower_elementwise(Lowering& lowering, const Node& node) {
  StepBuilder step = lowering.start(node);
  const ValueId result = node.outputs[0];
  const Order order = natural_order(lowering, node);
  const Placement placement = lowering.allocate(result, order);
  const Grid grid = widest_grid(lowering, node, order, placement.strides);
  const Address output = step.write(result, placement);
  const int64_t width = extent(grid.shape, grid.columns());
  const int64_t stride = *joint_stride(grid.shape, placement.strides,
                                       Axes(order).first(grid.first_column_axis), width);
  Finisher finisher = FinisherBuilder(lowering, step, grid).finish(node.epilogue, false);
  const Pieces columns(width, kTaskValues, lowering.kernels.lanes);
  const Pieces rows(element_count(grid.shape) / width, kTaskValues / width);
  step.finish("elementwise", flushing([=, finisher = std::move(finisher)](const Frame& frame) {
                frame.team.parallel(rows.count() * columns.count(), [&](int64_t task, int) {
                  const Range down = rows[task / columns.count()];
                  const Range across = columns[task % columns.count()];
                  float* data = frame.at<float>(output) + down.first * stride + across.first;
                  finisher.run_rest(frame, {data, stride, down.count, across.count}, down.first,
                                    across.first);
                });
              }));
}

}  // namespace lamina::cpu
