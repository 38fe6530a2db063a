// All that a recurrent cell does after its products, in one pass over its units.

#include "backends/cpu/kernels/cells.h"

#include "backends/cpu/kernels/targets.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "backends/cpu/kernels/cells.cpp"
#include <hwy/foreach_target.h>

#include "backends/cpu/kernels/math-inl.h"

HWY_BEFORE_NAMESPACE();
namespace lamina::cpu::HWY_NAMESPACE {
namespace {

using Kind = GateFunction::Kind;

HWY_NOINLINE Vector apply_rare(const GateFunction& function, Vector x) {
  const Vector alpha = splat(function.alpha);
  const Vector beta = splat(function.beta);
  switch (function.kind) {
    case Kind::relu:
      return at_least(x, zero());
    case Kind::affine:
      return hn::MulAdd(x, alpha, beta);
    case Kind::leaky_relu:
      return hn::IfThenElse(x < zero(), x * alpha, x);
    case Kind::thresholded_relu:
      return hn::IfThenZeroElse(x < alpha, x);
    case Kind::scaled_tanh:
      return alpha * tanh(beta * x);
    case Kind::hard_sigmoid:
      return clamp(hn::MulAdd(x, alpha, beta), zero(), splat(1));
    case Kind::elu:
      return hn::IfThenElse(x < zero(), alpha * expm1(x), x);
    case Kind::softsign:
      return x / (hn::Abs(x) + splat(1));
    default:
      return at_least(x, zero()) + log1p(exp(hn::Neg(hn::Abs(x))));
  }
}

HWY_INLINE Vector apply(const GateFunction& function, Vector x) {
  if (function.kind == Kind::sigmoid) {
    return splat(1) / over_sigmoid(x);
  }
  return HWY_LIKELY(function.kind == Kind::tanh) ? tanh(x) : apply_rare(function, x);
}

/// A cursor over the units of a step, a vector at a time.
class Units {
 public:
  HWY_INLINE explicit Units(const CellStep& step)
      : step_(step),
        functions_(step.op->functions[step.direction].data()),
        gates_(step.op->gates()),
        clip_(step.op->clip) {}

  HWY_INLINE bool more() const { return unit_ < step_.units; }
  HWY_INLINE void next() { unit_ += kLanes; }

  HWY_INLINE Vector from_input(int64_t gate) const { return sums(step_.from_input, gate, gate); }
  HWY_INLINE Vector from_state(int64_t gate) const {
    return sums(step_.from_state, gate, gates_ + gate);
  }
  HWY_INLINE Vector from_reset() const { return sums(step_.from_reset, 2, gates_ + 2); }
  HWY_INLINE Vector sum(int64_t gate) const { return from_input(gate) + from_state(gate); }

  HWY_INLINE Vector peeping_sum(int64_t gate, Vector cell) const {
    return step_.peepholes != nullptr ? hn::MulAdd(given(step_.peepholes, gate), cell, sum(gate))
                                      : sum(gate);
  }

  HWY_INLINE Vector unclipped(int function, Vector x) const {
    return apply(functions_[function], x);
  }
  HWY_INLINE Vector activate(int function, Vector x) const {
    return unclipped(function, clamp(x, splat(-clip_), splat(clip_)));
  }

  HWY_INLINE Vector hidden() const { return Whole().load(step_.hidden + unit_); }
  HWY_INLINE Vector cell() const { return Whole().load(step_.cell + unit_); }
  HWY_INLINE void set_cell(Vector value) const { Whole().store(value, step_.cell + unit_); }

  HWY_INLINE void set_hidden(Vector value) const {
    Whole().store(value, step_.hidden + unit_);
    if (step_.output == nullptr) {
      return;
    }
    if (HWY_LIKELY(left() >= kLanes)) {
      Whole().store(value, step_.output + unit_);
    } else {
      Part{left()}.store(value, step_.output + unit_);
    }
  }

 private:
  HWY_INLINE int64_t left() const { return step_.units - unit_; }

  /// From a tensor of the model's, which has no room beyond its end.
  HWY_INLINE Vector given(const float* rows, int64_t row) const {
    const float* from = rows + row * step_.units + unit_;
    return HWY_LIKELY(left() >= kLanes) ? Whole().load(from) : Part{left()}.load(from);
  }

  HWY_INLINE Vector sums(const float* products, int64_t gate, int64_t bias_row) const {
    const Vector product = Whole().load(products + gate * step_.units + unit_);
    return step_.bias != nullptr ? product + given(step_.bias, bias_row) : product;
  }

  /// A copy that no store can alias.
  CellStep step_;
  const GateFunction* functions_;
  int64_t gates_;
  float clip_;
  int64_t unit_ = 0;
};

void advance_plain(const CellStep& step) {
  for (Units units(step); units.more(); units.next()) {
    units.set_hidden(units.activate(0, units.sum(0)));
  }
}

void reset_gru(const CellStep& step) {
  for (Units units(step); units.more(); units.next()) {
    units.set_cell(units.activate(0, units.sum(1)) * units.hidden());
  }
}

// A chain of two activations is longer than the processor looks ahead. Cut in two loops, the work
// of neighbouring units overlaps.

void advance_gru(const CellStep& step) {
  const bool resets_product = step.op->linear_before_reset;
  for (Units units(step); units.more(); units.next()) {
    const Vector kept = units.from_reset();
    units.set_cell(resets_product ? kept * units.activate(0, units.sum(1)) : kept);
  }
  for (Units units(step); units.more(); units.next()) {
    const Vector update = units.activate(0, units.sum(0));
    const Vector candidate = units.activate(1, units.from_input(2) + units.cell());
    units.set_hidden(hn::MulAdd(splat(1) - update, candidate, update * units.hidden()));
  }
}

void advance_lstm(const CellStep& step) {
  const bool coupled = step.op->input_forget;
  for (Units units(step); units.more(); units.next()) {
    const Vector cell = units.cell();
    const Vector candidate = units.activate(1, units.sum(3));
    const Vector input = units.activate(0, units.peeping_sum(0, cell));
    const Vector forget =
        coupled ? splat(1) - input : units.activate(0, units.peeping_sum(2, cell));
    units.set_cell(hn::MulAdd(forget, cell, input * candidate));
  }
  for (Units units(step); units.more(); units.next()) {
    const Vector cell = units.cell();
    units.set_hidden(units.unclipped(2, cell) * units.activate(0, units.peeping_sum(1, cell)));
  }
}

void multiply_unpacked(const Product& given) {
  constexpr int kColumns = 8;
  const Product product = given;  // A copy that no store can alias.
  for (int64_t first = 0; first < product.columns; first += kColumns) {
    const int64_t columns = std::min<int64_t>(kColumns, product.columns - first);
    const float* weights[kColumns];
    LAMINA_UNROLL
    for (int column = 0; column < kColumns; ++column) {
      weights[column] = product.weights + (first + (column < columns ? column : 0)) * product.depth;
    }
    for (int64_t row = 0; row < product.rows; ++row) {
      const float* input = product.inputs[row];
      Vector sums[kColumns];
      LAMINA_UNROLL
      for (Vector& sum : sums) {
        sum = zero();
      }
      for_each_vector(product.depth, [&](int64_t k, auto access) LAMINA_LAMBDA {
        const Vector value = access.load(input + k);
        LAMINA_UNROLL
        for (int column = 0; column < kColumns; ++column) {
          sums[column] = hn::MulAdd(value, access.load(weights[column] + k), sums[column]);
        }
      });
      float* output = product.output + row * product.output_stride + first;
      LAMINA_UNROLL
      for (int column = 0; column < kColumns; ++column) {
        if (column < columns) {
          output[column] = hn::GetLane(hn::SumOfLanes(kTag, sums[column]));
        }
      }
    }
  }
}

CellKernels table() {
  return {{advance_plain, advance_gru, advance_lstm}, reset_gru, multiply_unpacked};
}

}  // namespace
}  // namespace lamina::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
lamina::cpu::CellKernels lamina::cpu::cell_kernels(Isa isa) {
  return LAMINA_FOR_ISA(isa, table)();
}
#endif
