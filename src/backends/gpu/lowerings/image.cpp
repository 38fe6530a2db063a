#include "ops/image.h"

#include <algorithm>

#include "backends/gpu/lowerings/families.h"

namespace lamina::gpu {
namespace {

/// The same elements, from the last to the first along that axis.
Array reversed_along(Array array, int axis, int64_t size) {
  array = array.advanced((size - 1) * array.strides[axis]);
  array.strides[axis] = -array.strides[axis];
  return array;
}

/// For planes, or pixels seen as planes: the other side's order of rows and channels.
Array turned(Array array, const ImageOperator& op, const Shape& planes) {
  array = op.flip ? reversed_along(std::move(array), 2, planes[2]) : array;
  return op.format.reversed ? reversed_along(std::move(array), 1, planes[1]) : array;
}

void lower_image_to_tensor(Lowering& lowering, const Node& node) {
  StepWriter step(lowering, node);
  const ImageToTensor& op = *operator_as<ImageToTensor>(node);
  const ValueId id = node.outputs[0];
  const Shape& shape = lowering.fact(id).shape;
  const Layout layout = Layout::pixels(shape.size());
  Array x = step.read(node.inputs[0]);
  std::rotate(x.strides.begin() + 1, x.strides.end() - 1, x.strides.end());

  Call call("image_to_tensor");
  call.walk(shape, layout.row_axes, layout.lane_axis);
  call.load("x", turned(x, op, shape));
  call.pass_real("levels_in_one", lowering.fact(node.inputs[0]).dtype == DType::uint8 ? 1 : 255);
  call.pass_reals("mean", op.mean);
  call.pass_reals("scale", op.scale);
  call.define("NOISE", static_cast<bool>(op.noise));
  if (op.noise) {
    call.bind("noise", lowering.lasting(op.noise, "the noise"), Call::Use::read_elements);
    call.pass("noise_size", op.noise.size());
    call.pass("pixels", shape[2] * shape[3]);
  }
  const Tail tail = step.tail(node);
  call.emit(step.write(id, lowering.allocate(id, layout)), tail);
  call.launch(call.walked_rows());
  step.add(std::move(call));
  step.finish("image_to_tensor");
}

bool takes_planes(const Node& node, const Facts& facts) {
  return Array{.stored = facts[node.inputs[0]].dtype}.is_real();
}

void lower_tensor_to_image(Lowering& lowering, const Node& node) {
  StepWriter step(lowering, node);
  const TensorToImage& op = *operator_as<TensorToImage>(node);
  const Shape& shape = lowering.fact(node.inputs[0]).shape;
  const Layout layout = Layout::pixels(shape.size());
  const auto in_pixel_order = [&](std::array<float, 3> values) {
    std::swap(values[0], values[op.format.byte_of(0)]);
    return values;
  };
  Call call("tensor_to_image");
  call.walk(shape, layout.row_axes, layout.lane_axis);
  call.define("BYTES", op.format.bytes);
  call.bind_and_follow("x", turned(step.read(node.inputs[0]), op, shape), Call::Use::read_elements);
  call.bind("y", step.write(node.outputs[0], lowering.allocate_dense(node.outputs[0])),
            Call::Use::write);
  call.pass_reals("mean", in_pixel_order(op.mean));
  call.pass_reals("scale", in_pixel_order(op.scale));
  call.launch(divide_up(call.walked_rows() * op.format.bytes, kLanes));
  step.add(std::move(call));
  step.finish("tensor_to_image");
}

}  // namespace

std::vector<Family> image_families() {
  return {{is_one_of<ImageToTensor>, takes_all, lower_image_to_tensor, true},
          {is_one_of<TensorToImage>, takes_planes, lower_tensor_to_image}};
}

}  // namespace lamina::gpu
