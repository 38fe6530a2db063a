// How the weights of a product of bytes are packed.
#pragma once

#include "backends/cpu/quantized.h"

namespace lamina::cpu {

/// Dense matrices of bytes. The weight of a column for a tap and a channel lies at
/// `column column_stride + channel channel_stride + tap` in its matrix.
struct ByteMatrices {
  int64_t depth() const { return taps * channels; }

  int64_t count = 1;
  int64_t columns = 1;
  int64_t taps = 1;
  int64_t channels = 1;
  int64_t column_stride = 1;
  int64_t channel_stride = 1;
};

/// Matrices cut across into `BytePanel`s, whose terms run through the channels of each tap in turn.
/// Unsigned weights are made signed by taking 128 from each.
///
/// Which `Dot` is quickest depends on the values, which planning must not read. So the packed
/// weights begin by saying which they are for, and where each panel lies.
class BytePanels {
 public:
  BytePanels(Lowering& lowering, StepBuilder& step, ValueId weight, const ByteMatrices& matrices);

  Dot dot(const Frame& frame) const;

  /// `column` is a multiple of `QuantizedKernels::panel_columns`.
  BytePanel panel(const Frame& frame, int64_t matrix, int64_t column) const;

 private:
  Address address_;
  int64_t panel_columns_;
  int64_t panels_each_;
};

/// As `QuantizedKernels::depthwise` takes them, less their zero points.
Address pack_byte_depthwise(Lowering& lowering, StepBuilder& step, ValueId weight, ValueId zero);

}  // namespace lamina::cpu
