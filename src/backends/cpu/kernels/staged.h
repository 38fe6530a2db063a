// Products in bfloat16 or bytes, whose inputs are first copied into the form that AMX reads.
//
// A sum is made in steps of 64 bytes a row: 32 terms in bfloat16, or 64 bytes. A step's inputs are
// rows that follow each other without a gap. Its weights are two halves of 16 columns each, and a
// half is 16 lines that hold four bytes, or adjacent terms, of each column. Strides count bytes.
#pragma once

#include <bit>
#include <cmath>
#include <span>

#include "backends/cpu/kernels/kernels.h"
#include "base/function_ref.h"

namespace lamina::cpu {

/// Up to 32 by 32 sums of four bytes each.
struct StagedBlock {
  static constexpr int64_t kSide = 32;
  static constexpr int64_t kHalf = kSide / 2;
  static constexpr int64_t kRowBytes = 64;
  static constexpr int64_t kHalfBytes = kHalf * kRowBytes;
  static constexpr int64_t kStepBytes = kSide * kRowBytes;

  const std::byte* inputs = nullptr;
  /// Where each step's first row lies, from `inputs`.
  std::span<const int64_t> steps;
  const std::byte* weights = nullptr;
  /// Memory is touched as if these were rounded up to a multiple of `kHalf`.
  int64_t rows = 0;
  int64_t columns = 0;
  /// What the sums start from. Null stands for zeros.
  const void* start = nullptr;
  int64_t start_stride = 0;
  void* sums = nullptr;
  int64_t stride = 0;
  /// In each step, this many more cache lines from here on are fetched for later.
  const std::byte* prefetch = nullptr;
  int64_t prefetch_lines = 0;
};

/// Rows of `count` adjacent floats or bytes, on their way to being the inputs of some steps.
struct Staging {
  const std::byte* from = nullptr;
  int64_t from_stride = 0;
  int64_t rows = 0;
  int64_t count = 0;
  std::byte* to = nullptr;
  int64_t step_stride = 0;
};

enum class Term { bfloat16, unsigned_byte, signed_byte };

struct StagedKernels {
  int64_t step_terms() const { return term == Term::bfloat16 ? 32 : 64; }
  /// Of an input before it is staged.
  int64_t input_bytes() const { return term == Term::bfloat16 ? sizeof(float) : 1; }

  /// Of the inputs. Weights that are bytes have a sign.
  Term term{};
  /// What a step of a whole block takes, in the cycles of `ConvChoice`.
  double step_cycles = 0;

  /// A thread multiplies only between these two; see `StagedScope`.
  void (*enter)() = nullptr;
  void (*leave)() = nullptr;
  /// Calls `meanwhile` before it writes any sum. AMX works on beside that call.
  void (*multiply)(const StagedBlock& block, FunctionRef<void()> meanwhile) = nullptr;
  /// Fills the last step up with zeros.
  void (*stage)(const Staging& staging) = nullptr;

  // The rest is for bfloat16, and its strides count floats.

  /// Makes the weights of a matrix whose columns are a multiple of `kHalf`: all steps of the first
  /// 32 columns, then of the next. The last step is filled up with zeros.
  void (*pair_rows)(const Strip& matrix, std::byte* to) = nullptr;
  /// `to` may be the sums. `ahead` leads from there, and from the residual, to what is worth
  /// fetching for later.
  void (*finish)(const Strip& sums, const Finish& finish, float* to, int64_t stride,
                 int64_t ahead) = nullptr;
};

class StagedScope {
 public:
  explicit StagedScope(const StagedKernels& kernels) : leave_(kernels.leave) { kernels.enter(); }
  ~StagedScope() { leave_(); }
  StagedScope(const StagedScope&) = delete;
  StagedScope& operator=(const StagedScope&) = delete;

 private:
  void (*leave_)();
};

/// Null if the processor has no instruction for it that `LAMINA_ISA` allows.
const StagedKernels* staged_kernels(Isa isa, Term term);

/// Plain loops, which `stages_always` falls back on.
StagedKernels plain_staged_kernels(Term term);

#if defined(__x86_64__)
/// Only those for bfloat16 can multiply.
StagedKernels avx512_staged_kernels(Term term);
StagedKernels amx_staged_kernels(Term term);
#endif

/// To the nearest, and on a tie to the even one.
inline uint16_t to_bfloat16(float value) {
  const auto bits = std::bit_cast<uint32_t>(value);
  return std::isnan(value) ? bits >> 16 | 0x40 : (bits + 0x7FFF + (bits >> 16 & 1)) >> 16;
}

}  // namespace lamina::cpu
