#include "backends/cpu/kernels/bilinear.h"

#include "backends/cpu/kernels/targets.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "backends/cpu/kernels/bilinear.cpp"
#include <hwy/foreach_target.h>

#include "backends/cpu/kernels/vector-inl.h"

HWY_BEFORE_NAMESPACE();
namespace lamina::cpu::HWY_NAMESPACE {
namespace {

using CellTag = hn::RebindToSigned<Tag>;
using Cells = hn::Vec<CellTag>;
constexpr CellTag kCellTag;

/// Values `first` and on of `count`, with zeros after the last.
HWY_INLINE Vector load_spaced(const float* from, int64_t stride, int64_t first, int64_t count) {
  if (stride == 1 && first + kLanes <= count) {
    return Whole().load(from + first);
  }
  HWY_ALIGN float lanes[kLanes] = {};
  for (int64_t lane = 0; lane < std::min(kLanes, count - first); ++lane) {
    lanes[lane] = from[(first + lane) * stride];
  }
  return hn::Load(kTag, lanes);
}

/// The two cells around a position, each -1 outside the image.
struct CellPair {
  HWY_INLINE CellPair(const DeformedAxis& axis, int64_t first, int64_t count) {
    const Vector farthest = splat(kFarthestSample);
    const Vector given = load_spaced(axis.offsets, axis.stride, first, count);
    // A NaN fails this test, and so never becomes an integer.
    const auto is_near = hn::Abs(given) < farthest;
    const Vector offset = hn::IfThenElseZero(is_near, given);
    // The offset is floored by itself, since a sum could round into the next cell.
    const Vector whole = hn::Floor(offset);
    fraction = offset - whole;
    const Cells before =
        hn::IfThenElse(hn::RebindMask(kCellTag, is_near),
                       hn::Load(kCellTag, axis.origins + first) + hn::Set(kCellTag, axis.shift) +
                           hn::ConvertTo(kCellTag, whole),
                       hn::Set(kCellTag, -2));
    const Cells outside = hn::Set(kCellTag, -1);
    for (int side = 0; side < 2; ++side) {
      const Cells cell = hn::Max(before + hn::Set(kCellTag, side), outside);
      cells[side] = hn::IfThenElse(cell < hn::Set(kCellTag, axis.size), cell, outside);
    }
  }

  Cells cells[2];
  Vector fraction;
};

void locate(const DeformedTap& tap, Corners& to) {
  for (int64_t first = 0; first < tap.count; first += kLanes) {
    const CellPair y(tap.vertical, first, tap.count);
    const CellPair x(tap.horizontal, first, tap.count);
    const Vector mask =
        tap.mask != nullptr ? load_spaced(tap.mask, tap.mask_stride, first, tap.count) : splat(1);
    LAMINA_UNROLL
    for (int corner = 0; corner < 4; ++corner) {
      const Cells line = y.cells[corner / 2];
      const Cells column = x.cells[corner % 2];
      const Cells pixel = line * hn::Set(kCellTag, tap.horizontal.size) + column;
      hn::Store(hn::Or(pixel, hn::BroadcastSignBit(hn::Or(line, column))), kCellTag,
                &to.pixels[corner][first]);
      const Vector weight = (corner / 2 == 1 ? y.fraction : splat(1) - y.fraction) *
                            (corner % 2 == 1 ? x.fraction : splat(1) - x.fraction);
      hn::Store(weight * mask, kTag, &to.weights[corner][first]);
    }
    hn::Store(y.fraction, kTag, &to.down[first]);
    hn::Store(x.fraction, kTag, &to.across[first]);
    hn::Store(mask, kTag, &to.mask[first]);
  }
}

void sample(const Corners& corners, const SampledImage& image, const Block& given) {
  const Block to = given;
  const int64_t stride = image.stride;
  // A table, since a branch on the edge of the image cannot be predicted.
  const float* const starts[2] = {image.data, image.zeros};
  for (int64_t row = 0; row < to.rows; ++row) {
    const float* pixels[4];
    Vector weights[4];
    LAMINA_UNROLL
    for (int corner = 0; corner < 4; ++corner) {
      const int64_t pixel = corners.pixels[corner][row];
      pixels[corner] = starts[pixel < 0 ? 1 : 0] + std::max<int64_t>(pixel, 0) * stride;
      weights[corner] = splat(corners.weights[corner][row]);
    }
    float* output = to.data + row * to.stride;
    for_each_vector(to.columns, [&](int64_t column, auto access) LAMINA_LAMBDA {
      Vector sum = weights[0] * access.load(pixels[0] + column);
      LAMINA_UNROLL
      for (int corner = 1; corner < 4; ++corner) {
        sum = hn::MulAdd(weights[corner], access.load(pixels[corner] + column), sum);
      }
      access.store(sum, output + column);
    });
  }
}

void scatter_samples(const Corners& corners, const SampleGradients& given) {
  const SampleGradients all = given;
  for (int64_t row = 0; row < all.samples.rows; ++row) {
    float* pixels[4];
    Vector weights[4];
    LAMINA_UNROLL
    for (int corner = 0; corner < 4; ++corner) {
      pixels[corner] = all.input_gradient + corners.pixels[corner][row] * all.pixel_stride;
      weights[corner] = splat(corners.weights[corner][row]);
    }
    const float* samples = all.samples.data + row * all.samples.stride;
    for_each_vector(all.samples.columns, [&](int64_t column, auto access) LAMINA_LAMBDA {
      const Vector gradient = access.load(samples + column);
      LAMINA_UNROLL
      for (int corner = 0; corner < 4; ++corner) {
        float* sum = pixels[corner] + column;
        access.store(hn::MulAdd(weights[corner], gradient, access.load(sum)), sum);
      }
    });
  }
}

void differentiate_positions(const Corners& corners, const SampleGradients& given) {
  const SampleGradients all = given;
  for (int64_t row = 0; row < all.samples.rows; ++row) {
    const float* pixels[4];
    LAMINA_UNROLL
    for (int corner = 0; corner < 4; ++corner) {
      pixels[corner] = all.input + corners.pixels[corner][row] * all.pixel_stride;
    }
    const Vector down = splat(corners.down[row]);
    const Vector across = splat(corners.across[row]);
    const float* samples = all.samples.data + row * all.samples.stride;
    Vector sums[3] = {zero(), zero(), zero()};
    // Differences come first, so that what neighbouring pixels have in common costs no precision.
    for_each_vector(all.samples.columns, [&](int64_t column, auto access) LAMINA_LAMBDA {
      const Vector top_left = access.load(pixels[0] + column);
      const Vector bottom_left = access.load(pixels[2] + column);
      const Vector top_slope = access.load(pixels[1] + column) - top_left;
      const Vector twist = access.load(pixels[3] + column) - bottom_left - top_slope;
      const Vector vertical = hn::MulAdd(across, twist, bottom_left - top_left);
      const Vector value = hn::MulAdd(down, vertical, hn::MulAdd(across, top_slope, top_left));
      const Vector gradient = access.load(samples + column);
      sums[0] = hn::MulAdd(gradient, vertical, sums[0]);
      sums[1] = hn::MulAdd(gradient, hn::MulAdd(down, twist, top_slope), sums[1]);
      sums[2] = hn::MulAdd(gradient, value, sums[2]);
    });
    all.sums[0][row] = corners.mask[row] * hn::GetLane(hn::SumOfLanes(kTag, sums[0]));
    all.sums[1][row] = corners.mask[row] * hn::GetLane(hn::SumOfLanes(kTag, sums[1]));
    all.sums[2][row] = hn::GetLane(hn::SumOfLanes(kTag, sums[2]));
  }
}

void propagate(const Corners& corners, const SampleGradients& gradients) {
  if (gradients.input_gradient != nullptr) {
    scatter_samples(corners, gradients);
  }
  if (gradients.input != nullptr) {
    differentiate_positions(corners, gradients);
  }
}

BilinearKernels list_bilinear_kernels() {
  return {locate, sample, propagate};
}

}  // namespace
}  // namespace lamina::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
lamina::cpu::BilinearKernels lamina::cpu::bilinear_kernels(Isa isa) {
  return LAMINA_FOR_ISA(isa, list_bilinear_kernels)();
}
#endif
