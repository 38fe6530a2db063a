#include "backends/cpu/folding.h"

namespace lamina::cpu {

Folding::Folding(Lowering& lowering, StepBuilder& step, ValueId id, const std::vector<bool>& summed)
    : order(lowering.order(id)) {
  const Shape& shape = lowering.fact(id).shape;
  const auto is_summed = [&](int axis) { return summed[axis] && shape[axis] > 1; };
  const auto is_kept = [&](int axis) { return !summed[axis] && shape[axis] > 1; };
  const auto first = std::ranges::find_if(order, is_summed);
  if (std::any_of(std::find_if(first, order.end(), is_kept), order.end(), is_summed)) {
    const Order given = order;
    std::ranges::copy_if(given, std::ranges::remove_copy_if(given, order.begin(), is_summed).out,
                         is_summed);
  }
  first_summed = std::ranges::find_if(order, is_summed) - order.begin();
  first_inner = std::find_if(order.begin() + first_summed, order.end(), is_kept) - order.begin();
  const Axes outer_axes = Axes(order).first(first_summed);
  const Axes summed_axes = Axes(order).first(first_inner).subspan(first_summed);
  const Axes inner_axes = Axes(order).subspan(first_inner);
  outer = extent(shape, outer_axes);
  length = extent(shape, summed_axes);
  inner = extent(shape, inner_axes);

  const auto suits = [&](const Strides& strides) {
    return joint_stride(shape, strides, outer_axes) && joint_stride(shape, strides, summed_axes) &&
           joint_stride(shape, strides, along_rows() ? summed_axes : inner_axes) == 1;
  };
  input = lowering.builder.laid_out(id, suits, strides_in(shape, order));
  step.read(id, input);
  outer_stride_ = *joint_stride(shape, input.strides, outer_axes);
  length_stride_ = *joint_stride(shape, input.strides, summed_axes);
  fold_ = along_rows() ? lowering.kernels.fold_rows : lowering.kernels.fold_columns;
  batches_ = along_rows() ? Pieces(outer, std::min(kTaskValues / length, kMostSums))
                          : Pieces(inner, kMostSums, 16);
  pieces_ = along_rows() ? Pieces(length, 4096, 64) : Pieces(length, 64);
}

Folding::Batch Folding::batch(int64_t index) const {
  const Range range = batches_[index % batches_.count()];
  if (along_rows()) {
    return {range.first, range.count, range.first * outer_stride_, range.first * length};
  }
  const int64_t plane = index / batches_.count();
  return {plane * inner + range.first, range.count, plane * outer_stride_ + range.first,
          plane * length * inner + range.first};
}

Strip Folding::strip(const Frame& frame, const Batch& batch, Range range) const {
  const float* data =
      frame.at<const float>(input.address) + batch.offset + range.first * length_stride_;
  return along_rows() ? Strip{data, outer_stride_, batch.count, range.count}
                      : Strip{data, length_stride_, range.count, batch.count};
}

}  // namespace lamina::cpu
