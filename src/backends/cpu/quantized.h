// What the lowerings of quantised nodes share.
#pragma once

#include "backends/cpu/kernels/quantized.h"
#include "backends/cpu/lowering.h"
#include "ops/quantized_product.h"

namespace lamina::cpu {

using ProductRole = QuantizedProduct::Role;

inline ValueId input_for(const Node& node, ProductRole role) {
  return node.input(operator_as<QuantizedProduct>(node)->place(role));
}

/// A small input, such as a scale or a zero point, that may be absent.
class Parameter {
 public:
  Parameter() = default;
  Parameter(Lowering& lowering, StepBuilder& step, ValueId id);

  explicit operator bool() const { return dtype_ != DType::undefined; }

  Address address() const { return address_; }

  /// Whether it has more than one value.
  bool varies() const { return varies_; }

  /// Its values from that index on, or else the one that it has. Null if it is absent.
  const void* at(const Frame& frame, int64_t index = 0) const {
    return *this ? frame.at<const std::byte>(address_) + (varies_ ? index * size_ : 0) : nullptr;
  }

  float scale(const Frame& frame) const { return *this ? *frame.at<const float>(address_) : 1; }

  /// For a parameter of bytes.
  int zero(const Frame& frame, int64_t index = 0) const {
    if (!*this) {
      return 0;
    }
    return dtype_ == DType::int8 ? *static_cast<const int8_t*>(at(frame, index))
                                 : *static_cast<const uint8_t*>(at(frame, index));
  }

 private:
  Address address_;
  DType dtype_ = DType::undefined;
  int64_t size_ = 0;
  bool varies_ = false;
};

/// Converts `count` values with one scale and zero point.
void quantize_run(const QuantizedKernels& kernels, const Quantization& how, const float* from,
                  int64_t count, uint8_t* to);

bool takes_linear_conversion(const Node& node, const Facts& facts);
void lower_linear_conversion(Lowering& lowering, const Node& node);

void lower_dynamic_quantize(Lowering& lowering, const Node& node);
void lower_quantized_chain(Lowering& lowering, const Node& node);

bool takes_quantized_product(const Node& node, const Facts& facts);
void lower_quantized_product(Lowering& lowering, const Node& node);

struct ByteMatrices;

/// Finishes the step if AMX is the quicker way, and says so. A matrix product has no `geometry`.
bool lower_staged_bytes(Lowering& lowering, StepBuilder& step, const Node& node,
                        const ByteMatrices& matrices, const Geometry* geometry);

/// Whether Winograd is exact and the quicker way for a quantised convolution.
bool suits_byte_winograd(const Lowering& lowering, const Node& node, const Geometry& geometry);
void lower_byte_winograd(Lowering& lowering, StepBuilder& step, const Node& node,
                         const Geometry& geometry);

}  // namespace lamina::cpu
