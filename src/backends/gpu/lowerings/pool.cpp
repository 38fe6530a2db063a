#include "ops/pool.h"

#include "backends/gpu/lowerings/families.h"

namespace lamina::gpu {
namespace {

bool takes_pool(const Node& node, const Facts& facts) {
  if (!takes_floats(node, facts)) {
    return false;
  }
  const auto [depth, height, width] =
      operator_as<Pool>(node)->geometry(ArgumentList(facts, node.inputs)).axes;
  const auto trips = [](const WindowAxis& axis) { return std::min(axis.kernel, axis.input); };
  return are_few_trips({trips(depth), trips(height), trips(width)});
}

void lower_pool(Lowering& lowering, const Node& node) {
  StepWriter step(lowering, node);
  const Pool& op = *operator_as<Pool>(node);
  const Geometry geometry = op.geometry(lowering.arguments(node));
  const ValueId values = node.outputs[0];
  const ValueId indices = node.outputs.size() > 1 ? node.outputs[1] : kNoValue;
  const Shape& shape = lowering.fact(node.writes()[0]).shape;
  const Layout layout = Layout::pixels(shape.size());
  Array x = step.read(node.inputs[0]);
  x.is_padded = x.has_quads(lowering.fact(node.inputs[0]).shape, layout.lane_axis);

  Call call("pool");
  call.walk(shape, layout.row_axes, layout.lane_axis);
  call.define("AVERAGE", op.kind == Pool::Kind::average);
  call.define("VALUES", values != kNoValue);
  call.define("INDICES", indices != kNoValue);
  call.pass("counts_padding", op.count_include_pad);
  pass_window(call, geometry, x);
  // The kernel finds the window itself.
  x.strides = by_channel({.strides = {x.strides[1]}}, shape.size()).strides;
  call.load("x", x);
  if (values != kNoValue) {
    const Tail tail = step.tail(node);
    call.emit(step.write(values, lowering.allocate(values, layout)), tail);
  }
  if (indices != kNoValue) {
    const auto& [depth, height, width] = geometry.axes;
    call.pass("index_pitches", op.column_major ? Shape{1, depth.input, depth.input * height.input}
                                               : Shape{height.input * width.input, width.input, 1});
    call.bind_and_follow("indices", step.write(indices, lowering.allocate(indices, layout)),
                         Call::Use::write);
  }
  call.launch_for_quads();
  step.add(std::move(call));
  step.finish(indices != kNoValue              ? "max_pool_with_indices"
              : op.kind == Pool::Kind::average ? "average_pool"
                                               : "max_pool");
}

bool takes_unpool(const Node& node, const Facts& facts) {
  return takes_floats(node, facts) && facts[node.inputs[0]].size() > 0;
}

void lower_unpool(Lowering& lowering, const Node& node) {
  StepWriter step(lowering, node);
  const Fact& input = lowering.fact(node.inputs[0]);
  const Fact& result = lowering.fact(node.outputs[0]);
  const Layout layout = Layout::pixels(input.shape.size());
  const Array x = step.read(node.inputs[0]);
  const Array indices = step.read(node.inputs[1]);
  Array claims = lowering.temporary(DType::uint32, result.size(), result.name);
  claims.strides = dense_strides(result.shape);
  step.add(words_call(nullptr, claims, lowering.builder.buffer(claims.address).bytes));

  Call claim("unpool_claim");
  claim.walk(input.shape, layout.row_axes, layout.lane_axis);
  claim.bind_and_follow("indices", indices, Call::Use::read_elements);
  claim.follow("numbers", dense_strides(input.shape));
  claim.bind("claims", claims, Call::Use::update);
  claim.pass("places", result.size());
  step.guard_indices(
      claim, node, [size = result.size()](int64_t index) { MaxUnpool::check_index(index, size); });
  claim.launch_for_quads();
  step.add(std::move(claim));

  Call take("unpool");
  take.walk(result.shape, layout.row_axes, layout.lane_axis);
  take.bind_and_follow("claims", claims, Call::Use::read_elements);
  take.bind("x", x, Call::Use::read_elements);
  take.define("AXES", input.rank());
  take.pass("x_sizes", input.shape);
  take.pass("x_pitches", x.strides);
  const Tail tail = step.tail(node);
  take.emit(step.write(node.outputs[0], lowering.allocate(node.outputs[0], layout)), tail);
  take.launch_for_quads();
  step.add(std::move(take));
  step.finish("max_unpool");
}

}  // namespace

std::vector<Family> pool_families() {
  return {{is_one_of<Pool>, takes_pool, lower_pool, true},
          {is_one_of<MaxUnpool>, takes_unpool, lower_unpool, true}};
}

}  // namespace lamina::gpu
