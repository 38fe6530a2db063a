#include "backends/cpu/quantized_finisher.h"

namespace lamina::cpu {

SumFinisher::SumFinisher(Lowering& lowering, StepBuilder& step, const Node& node)
    : kernels_(&quantized_kernels(lowering.kernels.isa)),
      result_(lowering.fact(node.outputs[0]).dtype),
      x_scale_(lowering, step, input_for(node, ProductRole::x_scale)),
      w_scale_(lowering, step, input_for(node, ProductRole::w_scale)),
      y_scale_(lowering, step, input_for(node, ProductRole::y_scale)),
      y_zero_(lowering, step, input_for(node, ProductRole::y_zero)) {
  const QuantizedProduct& op = *operator_as<QuantizedProduct>(node);
  const ValueId result = node.outputs[0];
  const Shape& shape = lowering.fact(result).shape;
  const Fact& weight = lowering.fact(input_for(node, ProductRole::w));
  const size_t column_axis = shape.size() - (weight.rank() > 1 ? 1 : 0);
  const size_t row_axis = column_axis - (lowering.fact(node.inputs[0]).rank() > 1 ? 1 : 0);
  FinisherBuilder builder(lowering, step,
                          op.conv() != nullptr
                              ? Grid::of_pixels(shape)
                              : Grid{shape, row_major(shape.size()), row_axis, column_axis});
  const ValueId bias = input_for(node, ProductRole::bias);
  if (bias != kNoValue && lowering.fact(bias).dtype == DType::int32) {
    bias_ = Parameter(lowering, step, bias);
  } else if (bias != kNoValue) {
    builder.then(Function::add, builder.operand_along(bias, 1));
  }
  finisher_ = std::move(builder).finish(node.epilogue, true);
  output_ =
      op.conv() != nullptr
          ? lowering.write_pixels(step, result)
          : Pixels{step.write(result, lowering.builder.allocate(result, dense_strides(shape))),
                   op.columns(weight)};
}

void SumFinisher::operator()(const Frame& frame, const Sums& sums, int64_t row, int64_t column,
                             float* spare) const {
  const int64_t stride = output_.stride;
  const int64_t first = row * stride + column;
  if (result_ == DType::int32) {
    for (int64_t r = 0; r < sums.rows; ++r) {
      std::copy_n(sums.data + r * sums.stride, sums.columns,
                  frame.at<int32_t>(output_.address) + first + r * stride);
    }
    return;
  }
  static constexpr float kNoScale = 1;
  const Scaling scaling{
      static_cast<const int32_t*>(bias_.at(frame, column)), x_scale_.scale(frame),
      w_scale_ ? static_cast<const float*>(w_scale_.at(frame, column)) : &kNoScale,
      w_scale_.varies(), finisher_.in_registers(frame).at(row, column)};
  const auto finish_floats = [&](float* to, int64_t to_stride) {
    kernels_->scale(sums, scaling, to, to_stride);
    finisher_.run_rest(frame, {to, to_stride, sums.rows, sums.columns}, row, column);
  };
  if (result_ == DType::float32) {
    finish_floats(frame.at<float>(output_.address) + first, stride);
    return;
  }
  const Quantization how{result_, y_scale_.scale(frame), y_zero_.zero(frame)};
  uint8_t* to = frame.at<uint8_t>(output_.address) + first;
  if (!finisher_.has_rest() && scaling.finish.residual == nullptr) {
    kernels_->requantize(sums, scaling, how, to, stride);
    return;
  }
  finish_floats(spare, sums.columns);
  for (int64_t r = 0; r < sums.rows; ++r) {
    quantize_run(*kernels_, how, spare + r * sums.columns, sums.columns, to + r * stride);
  }
}

}  // namespace lamina::cpu
