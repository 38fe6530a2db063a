// Transposing and resampling.

#include "backends/cpu/kernels/targets.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "backends/cpu/kernels/movement.cpp"
#include <hwy/foreach_target.h>

#include "backends/cpu/kernels/vector-inl.h"

HWY_BEFORE_NAMESPACE();
namespace lamina::cpu::HWY_NAMESPACE {
namespace {

HWY_INLINE void transpose_4x4(const float* from, int64_t from_stride, float* to,
                              int64_t to_stride) {
  const hn::FixedTag<float, 4> tag;
  const auto a = hn::LoadU(tag, from);
  const auto b = hn::LoadU(tag, from + from_stride);
  const auto c = hn::LoadU(tag, from + 2 * from_stride);
  const auto d = hn::LoadU(tag, from + 3 * from_stride);
  const auto low_ac = hn::InterleaveLower(tag, a, c);
  const auto low_bd = hn::InterleaveLower(tag, b, d);
  const auto high_ac = hn::InterleaveUpper(tag, a, c);
  const auto high_bd = hn::InterleaveUpper(tag, b, d);
  hn::StoreU(hn::InterleaveLower(tag, low_ac, low_bd), tag, to);
  hn::StoreU(hn::InterleaveUpper(tag, low_ac, low_bd), tag, to + to_stride);
  hn::StoreU(hn::InterleaveLower(tag, high_ac, high_bd), tag, to + 2 * to_stride);
  hn::StoreU(hn::InterleaveUpper(tag, high_ac, high_bd), tag, to + 3 * to_stride);
}

void transpose(const float* from, int64_t from_stride, const Block& given) {
  const Block to = given;  // A copy that no store can alias.
  // The part that vectors have done.
  int64_t rows = to.rows / 4 * 4;
  int64_t columns = to.columns / 4 * 4;
  if (to.columns == 3 && to.stride == 3) {  // Planes of colour to pixels.
    for (rows = 0, columns = 3; rows + kLanes <= to.rows; rows += kLanes) {
      hn::StoreInterleaved3(Whole().load(from + rows), Whole().load(from + from_stride + rows),
                            Whole().load(from + 2 * from_stride + rows), kTag, to.data + 3 * rows);
    }
  } else {
    for (int64_t row = 0; row < rows; row += 4) {
      for (int64_t column = 0; column < columns; column += 4) {
        transpose_4x4(from + column * from_stride + row, from_stride,
                      to.data + row * to.stride + column, to.stride);
      }
    }
  }
  const auto move = [&](int64_t row, int64_t column) {
    hwy::CopyBytes<4>(from + column * from_stride + row, to.data + row * to.stride + column);
  };
  for (int64_t column = columns; column < to.columns; ++column) {
    for (int64_t row = 0; row < rows; ++row) {
      move(row, column);
    }
  }
  for (int64_t row = rows; row < to.rows; ++row) {
    for (int64_t column = 0; column < to.columns; ++column) {
      move(row, column);
    }
  }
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
