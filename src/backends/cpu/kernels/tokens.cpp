// Normalising and rotating tokens, each while it is in the first-level cache.

#include "backends/cpu/kernels/targets.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "backends/cpu/kernels/tokens.cpp"
#include <hwy/foreach_target.h>

#include <cmath>

#include "backends/cpu/kernels/transformer.h"
#include "backends/cpu/kernels/vector-inl.h"

HWY_BEFORE_NAMESPACE();
namespace lamina::cpu::HWY_NAMESPACE {
namespace {

struct Deviations {
  double sum = 0;
  double squares = 0;
};

/// Sums the distances from a centre, their squares, or both.
template <bool kSum, bool kSquares>
HWY_INLINE Deviations deviations(const float* row, int64_t length, float centre) {
  // Independent totals hide the latency of an addition, and short pieces do not drift in float.
  constexpr int kTotals = 4;
  constexpr int64_t kPiece = 4096;
  Deviations result;
  for (; length > 0; length -= kPiece, row += kPiece) {
    const int64_t count = std::min(length, kPiece);
    Vector sums[kTotals] = {zero(), zero(), zero(), zero()};
    Vector squares[kTotals] = {zero(), zero(), zero(), zero()};
    const auto include = [&](int total, Vector distance) LAMINA_LAMBDA {
      sums[total] += distance;
      squares[total] = hn::MulAdd(distance, distance, squares[total]);
    };
    int64_t done = 0;
    for (; done + kTotals * kLanes <= count; done += kTotals * kLanes) {
      LAMINA_UNROLL
      for (int total = 0; total < kTotals; ++total) {
        include(total, Whole().load(row + done + total * kLanes) - splat(centre));
      }
    }
    for (; done < count; done += kLanes) {
      const int64_t lanes = std::min(kLanes, count - done);
      include(0, hn::IfThenElseZero(hn::FirstN(kTag, lanes),
                                    Part{lanes}.load(row + done) - splat(centre)));
    }
    if constexpr (kSum) {
      result.sum += hn::GetLane(hn::SumOfLanes(kTag, (sums[0] + sums[1]) + (sums[2] + sums[3])));
    }
    if constexpr (kSquares) {
      result.squares +=
          hn::GetLane(hn::SumOfLanes(kTag, (squares[0] + squares[1]) + (squares[2] + squares[3])));
    }
  }
  return result;
}

void normalize(const RowNormalization& given) {
  // Each stage takes several rows, so that the sums, roots and divisions of one hide behind the
  // next.
  constexpr int64_t kRows = 4;
  const RowNormalization job = given;  // A copy that no store can alias.
  const int64_t length = job.input.columns;
  const double share = 1 / static_cast<double>(length);
  for (int64_t first = 0; first < job.input.rows; first += kRows) {
    const int64_t rows = std::min(kRows, job.input.rows - first);
    const auto row_at = [&](int64_t row) {
      return job.input.data + (first + row) * job.input.stride;
    };
    float centres[kRows] = {};
    // What rounding left of the mean, which matters where that is far larger than the deviation.
    float rests[kRows];
    float inverses[kRows];
    for (int64_t row = 0; job.centres && row < rows; ++row) {
      centres[row] =
          static_cast<float>(deviations<true, false>(row_at(row), length, 0).sum * share);
    }
    for (int64_t row = 0; row < rows; ++row) {
      const Deviations about = job.centres
                                   ? deviations<true, true>(row_at(row), length, centres[row])
                                   : deviations<false, true>(row_at(row), length, 0);
      const double rest = about.sum * share;
      const double variance = std::max(about.squares * share - rest * rest, 0.0);
      rests[row] = static_cast<float>(rest);
      inverses[row] = 1 / std::sqrt(static_cast<float>(variance + job.epsilon));
      if (job.means != nullptr) {
        job.means[first + row] = centres[row] + (std::isfinite(rest) ? rests[row] : 0);
      }
      if (job.inverse_deviations != nullptr) {
        job.inverse_deviations[first + row] = inverses[row];
      }
    }
    for (int64_t row = 0; job.output != nullptr && row < rows; ++row) {
      const float* from = row_at(row);
      float* to = job.output + (first + row) * length;
      const Vector centre = splat(centres[row]);
      const Vector inverse = splat(inverses[row]);
      const Vector shift = splat(rests[row] * inverses[row]);
      for_each_vector(length, [&](int64_t column, auto access) LAMINA_LAMBDA {
        Vector value = hn::MulSub(access.load(from + column) - centre, inverse, shift);
        if (job.bias != nullptr) {
          value =
              hn::MulAdd(value, access.load(job.scale + column), access.load(job.bias + column));
        } else if (job.scale != nullptr) {
          value *= access.load(job.scale + column);
        }
        access.store(value, to + column);
      });
    }
  }
}

void rotate_halves(const Rotation& job, const float* from, float* to) {
  for_each_vector(job.pairs, [&](int64_t pair, auto access) LAMINA_LAMBDA {
    const Vector cosine = access.load(job.cosines + pair);
    const Vector sine = access.load(job.sines + pair);
    const Vector real = access.load(from + pair);
    const Vector imaginary = access.load(from + job.pairs + pair);
    access.store(hn::NegMulAdd(sine, imaginary, cosine * real), to + pair);
    access.store(hn::MulAdd(sine, real, cosine * imaginary), to + job.pairs + pair);
  });
}

void rotate_neighbours(const Rotation& job, const float* from, float* to) {
  int64_t pair = 0;
  for (; pair + kLanes <= job.pairs; pair += kLanes) {
    const Vector cosine = Whole().load(job.cosines + pair);
    const Vector sine = Whole().load(job.sines + pair);
    Vector real;
    Vector imaginary;
    hn::LoadInterleaved2(kTag, from + 2 * pair, real, imaginary);
    hn::StoreInterleaved2(hn::NegMulAdd(sine, imaginary, cosine * real),
                          hn::MulAdd(sine, real, cosine * imaginary), kTag, to + 2 * pair);
  }
  for (; pair < job.pairs; ++pair) {
    const float real = from[2 * pair];
    const float imaginary = from[2 * pair + 1];
    to[2 * pair] = job.cosines[pair] * real - job.sines[pair] * imaginary;
    to[2 * pair + 1] = job.sines[pair] * real + job.cosines[pair] * imaginary;
  }
}

void rotate(const Rotation& given) {
  const Rotation job = given;
  for (int64_t head = 0; head < job.input.rows; ++head) {
    const float* from = job.input.data + head * job.input.stride;
    float* to = job.output + head * job.output_stride;
    if (job.interleaved) {
      rotate_neighbours(job, from, to);
    } else {
      rotate_halves(job, from, to);
    }
    std::copy(from + 2 * job.pairs, from + job.input.columns, to + 2 * job.pairs);
  }
}

TokenKernels token_table() {
  return {normalize, rotate};
}

}  // namespace
}  // namespace lamina::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
lamina::cpu::TokenKernels lamina::cpu::token_kernels(Isa isa) {
  return LAMINA_FOR_ISA(isa, token_table)();
}
#endif
