// Resampling.

#include "backends/cpu/kernels/moves.h"
#include "backends/cpu/kernels/targets.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "backends/cpu/kernels/movement.cpp"
#include <hwy/foreach_target.h>

#include "backends/cpu/kernels/vector-inl.h"

HWY_BEFORE_NAMESPACE();
namespace lamina::cpu::HWY_NAMESPACE {
namespace {

void transpose(const float* from, int64_t from_stride, const Block& to) {
  constexpr Isa kIsa = HWY_TARGET == HWY_AVX3   ? Isa::avx512
                       : HWY_TARGET == HWY_AVX2 ? Isa::avx2
                                                : Isa::baseline;
  mover_for(kIsa, sizeof(float))(reinterpret_cast<const std::byte*>(from),
                                 reinterpret_cast<std::byte*>(to.data),
                                 {{}, {to.rows, 1, to.stride}, {to.columns, from_stride, 1}});
}

void blend(const float* const* lines, const float* weights, int64_t taps, int64_t stride,
           const Block& given) {
  const bool runs_on = stride == given.columns && given.stride == given.columns;
  const Block to = runs_on ? Block{given.data, 0, 1, given.rows * given.columns} : given;
  for (int64_t row = 0; row < to.rows; ++row) {
    for_each_vector(to.columns, [&](int64_t column, auto access) LAMINA_LAMBDA {
      Vector sum = zero();
      for (int64_t tap = 0; tap < taps; ++tap) {
        sum = hn::MulAdd(splat(weights[tap]), access.load(lines[tap] + row * stride + column), sum);
      }
      access.store(sum, to.data + row * to.stride + column);
    });
  }
}

void resample(const ResampledLine& given) {
  const ResampledLine line = given;
  for (int64_t row = 0; row < line.output.rows; ++row) {
    const int64_t* indices = line.indices + row * line.taps;
    const float* weights = line.weights + row * line.taps;
    float* output = line.output.data + row * line.output.stride;
    if (line.output.columns == 1) {
      float sum = weights[0] * line.input[indices[0] * line.input_stride];
      for (int64_t tap = 1; tap < line.taps; ++tap) {
        sum += weights[tap] * line.input[indices[tap] * line.input_stride];
      }
      *output = sum;
      continue;
    }
    for_each_vector(line.output.columns, [&](int64_t column, auto access) LAMINA_LAMBDA {
      const float* input = line.input + column;
      Vector sum = splat(weights[0]) * access.load(input + indices[0] * line.input_stride);
      for (int64_t tap = 1; tap < line.taps; ++tap) {
        sum = hn::MulAdd(splat(weights[tap]), access.load(input + indices[tap] * line.input_stride),
                         sum);
      }
      access.store(sum, output + column);
    });
  }
}

void install(Kernels& kernels) {
  kernels.transpose = transpose;
  kernels.blend = blend;
  kernels.resample = resample;
}

}  // namespace
}  // namespace lamina::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
void lamina::cpu::add_movement_kernels(Isa isa, Kernels& kernels) {
  LAMINA_FOR_ISA(isa, install)(kernels);
}
#endif
