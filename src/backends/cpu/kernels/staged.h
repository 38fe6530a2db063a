// Products whose inputs are first copied into the form that AMX reads.
//
// A sum is made in steps of 64 bytes a row: 32 terms in bfloat16, or 64 bytes. A step's inputs are
// rows that follow each other without a gap. Its weights are two halves of 16 columns each, and a
// half is 16 lines that hold four bytes, or adjacent terms, of each column. Strides count bytes.
//
// A float32 above 2^-103 is exactly the sum of three bfloat16, its parts. Of the nine products of
// two numbers' parts, the smallest three are together below what rounding to float32 loses. AMX
// does the other six in half the time that the vector unit takes for the one. Such a step has each
// part in turn. An infinity or NaN is all in the last part, which meets only the other number's
// first. Parts are rounded, so that the small products have either sign and a long sum that loses
// them has no bias. For that an input's first part need not be, and it is quicker cut off.
#pragma once

#include <array>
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
  /// From one part of a step's inputs to the next.
  int64_t part_stride = 0;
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
  /// Whether the inputs would leave the first-level cache before they are read again.
  bool streams_inputs = false;
};

/// Rows of `count` adjacent floats or bytes, on their way to being the inputs of some steps.
struct Staging {
  const std::byte* from = nullptr;
  int64_t from_stride = 0;
  int64_t rows = 0;
  int64_t count = 0;
  std::byte* to = nullptr;
  /// From each step, or part of one, to the next.
  int64_t run_stride = 0;
};

/// Takes at most a block of float32 sums to their place. Its strides count elements.
struct StagedFinish {
  Block sums;
  Finish finish;
  /// A residual in bfloat16, which is added with the other. May be null, or the result itself.
  const uint16_t* narrow_residual = nullptr;
  int64_t narrow_stride = 0;
  /// May be the sums.
  void* to = nullptr;
  int64_t stride = 0;
  /// Whether the result is bfloat16.
  bool narrows = false;
  /// From the result, and from a residual, to what is worth fetching for later.
  int64_t ahead = 0;
};

enum class Term { bfloat16, float32, unsigned_byte, signed_byte };

struct StagedKernels {
  bool is_real() const { return term == Term::bfloat16 || term == Term::float32; }
  int64_t step_terms() const { return is_real() ? 32 : 64; }
  int64_t parts() const { return term == Term::float32 ? 3 : 1; }
  /// Of the weights.
  int64_t step_bytes() const { return parts() * StagedBlock::kStepBytes; }

  /// Of the inputs. Weights that are bytes have a sign.
  Term term{};
  /// What a step of a whole block takes, in the cycles of `ConvChoice`.
  double step_cycles = 0;

  /// A thread multiplies only between these two; see `StagedScope`.
  void (*enter)() = nullptr;
  void (*leave)() = nullptr;
  /// Calls `meanwhile` before it writes any sum. AMX works on beside that call.
  void (*multiply)(const StagedBlock& block, FunctionRef<void()> meanwhile) = nullptr;
  /// Both fill the last step up with zeros. Bytes are copied, whatever terms they make.
  void (*stage_bytes)(const Staging& staging) = nullptr;
  void (*stage_floats)(const Staging& staging) = nullptr;

  /// Makes the weights of a matrix of floats whose columns are a multiple of `kHalf`: all steps of
  /// the first 32 columns, then of the next. The last step is filled up with zeros.
  void (*pair_rows)(const Strip& matrix, std::byte* to) = nullptr;
  void (*finish)(const StagedFinish& finish) = nullptr;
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

/// Each product of a step takes 64, but its operands seldom come from the first-level cache.
constexpr double amx_step_cycles(Term term) {
  return term == Term::float32 ? 520 : 100;
}

/// Plain loops, which `stages_always` falls back on.
StagedKernels plain_staged_kernels(Term term);

#if defined(__x86_64__)
/// Only those for `Term::bfloat16` can multiply.
StagedKernels avx512_staged_kernels(Term term);
StagedKernels amx_staged_kernels(Term term);
#endif

constexpr float kLargestBfloat16 = 0x1.FEp127F;

/// The parts of the inputs and of the weights that are multiplied, in an order in which only one
/// side changes at a time.
constexpr std::array<std::array<int, 2>, 6> kPartPairs = {
    {{2, 0}, {1, 0}, {1, 1}, {0, 1}, {0, 2}, {0, 0}}};

}  // namespace lamina::cpu
