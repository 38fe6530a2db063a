// Kernels for the element types other than float32, and for what an epilogue cannot do.
//
// Arithmetic exists for four types: float32, float64, int32 and int64. Narrower ones are converted
// a chunk at a time, so that kernels do not multiply with types.
#pragma once

#include <cstdint>

#include "backends/cpu/isa.h"
#include "lamina/tensor.h"

namespace lamina::cpu {

/// to[i] = f(from[0][i], from[1][i], ...) for adjacent elements. The result may overwrite an
/// argument of its own type. Gives false if an integer is divided by zero.
using ElementLoop = bool (*)(const void* const* from, void* to, int64_t count);

/// Integers wrap. A NaN wins a minimum and a maximum.
enum class Operation {
  add,
  subtract,
  multiply,
  divide,
  minimum,
  maximum,
  power,
  /// With the sign of the dividend, and of the divisor.
  remainder,
  modulo,
  negate,
  absolute,
  sign,
  relu,
  square_root,
  log,
  sine,
  cosine,
  arc_tangent,

  // On integers and bool.
  both,
  either,
  one_only,
  invert,

  // These give bool.
  less,
  less_or_equal,
  equal,
  is_nan,
  is_infinite,
  is_highest,
  is_lowest,

  /// a ? b : c, for b and c of any type.
  choose,
};

/// Null if there is none for arguments of that type.
ElementLoop loop_for(Isa isa, Operation operation, DType dtype);

/// Null unless one loop does it. `Conversion` chains these to reach every type from every other.
ElementLoop conversion_loop(Isa isa, DType from, DType to);

/// Elements are ranked by integer keys, of which the best has the highest.
struct Ranking {
  bool largest_first = true;
  /// Or else it is the largest.
  bool nan_wins = false;
};

struct RankingKernels {
  void (*keys)(const void* values, int64_t count, Ranking ranking, int64_t* to);
  int64_t (*highest_key)(const void* values, int64_t count, Ranking ranking);
  /// Where a value's key is above `best`, it takes that place, and `index` that in `indices`.
  void (*improve)(const void* values, int64_t count, Ranking ranking, int64_t index, int64_t* best,
                  int64_t* indices);
};

/// For the four types that have arithmetic.
RankingKernels ranking_kernels(Isa isa, DType dtype);

}  // namespace lamina::cpu
