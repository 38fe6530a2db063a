#include "backends/cpu/padded_lines.h"

namespace lamina::cpu {

bool wants_padded_lines(const Kernels& kernels, const WindowAxis& width, int64_t channels) {
  return width.kernel > 1 && width.dilation == 1 &&
         width.pad_begin + width.pad_end <= width.input + 2 * width.kernel &&
         channels < std::min<int64_t>(kernels.lanes * 2, 16);
}

PaddedLines::PaddedLines(Lowering& lowering, StepBuilder& step, ValueId image,
                         const WindowAxis& width, PadMode mode, Address filler) {
  const Fact& input = lowering.fact(image);
  const Placement from = lowering.builder.placement(image);
  step.read(image, from);
  std::vector<PadAmount> amounts(input.rank());
  amounts.back() = {width.pad_begin, width.pad_end};
  Shape shape = input.shape;
  shape.back() += width.pad_begin + width.pad_end;
  check_shape(shape);
  const Placement to{
      step.use(lowering.builder.temporary(element_count(shape) * size_of(input.dtype))),
      strides_in(shape, channels_last(shape.size()))};
  copies_ =
      padding_copies(lowering.kernels, {input.dtype, input.shape}, from, to, amounts, mode, filler);
  pixels_ = {to.address, shape[1]};
}

}  // namespace lamina::cpu
