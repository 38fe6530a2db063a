// Runs an epilogue over a block that is in cache, one instruction over a chunk of it at a time.
// The cost of choosing an instruction is spread over hundreds of values, and no kernel needs a
// variant for each activation.

#include "backends/cpu/kernels/targets.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "backends/cpu/kernels/interpreter.cpp"
#include <hwy/foreach_target.h>

#include "backends/cpu/kernels/math-inl.h"

HWY_BEFORE_NAMESPACE();
namespace lamina::cpu::HWY_NAMESPACE {
namespace {

/// Floats for all registers together, and the most for one: three of those fit any L1 cache.
constexpr int64_t kRegisterFile = 8192;
constexpr int64_t kChunk = 1024;
constexpr int64_t kChunkRows = 32;
static_assert(kRegisterFile / Routine::kMostRegisters >= kLanes);

/// A stream here has whole vectors to load even where its column stride is zero.
using Arguments = std::array<Stream, 3>;

template <class Formula>
HWY_NOINLINE void map(const Block& given, const Arguments& arguments, const Formula& formula) {
  const Block to = given;  // Copies that no store can alias.
  const Stream a = arguments[0];
  const Stream b = arguments[1];
  const Stream c = arguments[2];
  for (int64_t row = 0; row < to.rows; ++row) {
    for_each_vector(to.columns, [&](int64_t column, auto access) LAMINA_LAMBDA {
      const auto load = [&](const Stream& from) LAMINA_LAMBDA {
        return access.load(from.data + row * from.row_stride + column * from.column_stride);
      };
      float* output = to.data + row * to.stride + column;
      if constexpr (std::is_invocable_v<Formula, Vector>) {
        access.store(formula(load(a)), output);
      } else if constexpr (std::is_invocable_v<Formula, Vector, Vector>) {
        access.store(formula(load(a), load(b)), output);
      } else {
        access.store(formula(load(a), load(b), load(c)), output);
      }
    });
  }
}

/// Rare enough to leave to the C library, which knows all its special cases.
Vector power(Vector a, Vector b) {
  HWY_ALIGN float bases[kLanes];
  HWY_ALIGN float exponents[kLanes];
  hn::Store(a, kTag, bases);
  hn::Store(b, kTag, exponents);
  for (int lane = 0; lane < kLanes; ++lane) {
    bases[lane] = std::pow(bases[lane], exponents[lane]);
  }
  return hn::Load(kTag, bases);
}

/// In two passes. As one, the formula is so long that the processor cannot work on enough vectors
/// at a time.
HWY_NOINLINE void map_gelu(const Block& to, const Stream& from) {
  HWY_ALIGN float logarithms[kChunk];
  const int64_t stride = round_up(to.columns, kLanes);
  map({logarithms, stride, to.rows, to.columns}, {from},
      [](Vector x) LAMINA_LAMBDA { return log_of_tail(x); });
  map(to, {from, {logarithms, stride, 1}},
      [](Vector x, Vector logarithm) LAMINA_LAMBDA { return gelu(x, logarithm); });
}

#define LAMINA_CASE(name, parameters, formula) \
  case Function::name:                         \
    return map(to, arguments, [] parameters LAMINA_LAMBDA { return formula; })

void execute(Function function, const Block& to, const Arguments& arguments) {
  using V = Vector;
  switch (function) {
    LAMINA_CASE(add, (V a, V b), a + b);
    LAMINA_CASE(subtract, (V a, V b), a - b);
    LAMINA_CASE(multiply, (V a, V b), a * b);
    LAMINA_CASE(divide, (V a, V b), a / b);
    LAMINA_CASE(minimum, (V a, V b), minimum(a, b));
    LAMINA_CASE(maximum, (V a, V b), maximum(a, b));
    LAMINA_CASE(power, (V a, V b), power(a, b));
    LAMINA_CASE(if_negative, (V a, V b, V c),
                hn::IfThenElse(a < zero(), b, hn::IfThenElse(hn::IsNaN(a), a, c)));
    LAMINA_CASE(negate, (V a), hn::Neg(a));
    LAMINA_CASE(absolute, (V a), hn::Abs(a));
    LAMINA_CASE(square_root, (V a), hn::Sqrt(a));
    LAMINA_CASE(exp, (V a), exp(a));
    LAMINA_CASE(expm1, (V a), expm1(a));
    LAMINA_CASE(log, (V a), log(a));
    LAMINA_CASE(log1p, (V a), log1p(a));
    LAMINA_CASE(tanh, (V a), tanh(a));
    LAMINA_CASE(erf, (V a), erf(a));
    LAMINA_CASE(sigmoid, (V a), splat(1) / over_sigmoid(a));
    LAMINA_CASE(floor, (V a), hn::Floor(a));
    LAMINA_CASE(ceil, (V a), hn::Ceil(a));
    LAMINA_CASE(round, (V a), hn::Round(a));
    LAMINA_CASE(relu, (V a), at_least(a, zero()));
    LAMINA_CASE(clip, (V a, V b, V c), minimum(maximum(a, b), c));
    LAMINA_CASE(leaky_relu, (V a, V b), hn::IfThenElse(a < zero(), a * b, a));
    LAMINA_CASE(swish, (V a), a / over_sigmoid(a));
    LAMINA_CASE(hard_swish, (V a), a * clamp(polynomial(a, 0.5F, 1.F / 6), zero(), splat(1)));
    case Function::gelu:
      return map_gelu(to, arguments[0]);
    default:
      HWY_ABORT("the CPU interpreter was given a function that is not native");
  }
}

#undef LAMINA_CASE

Stream moved(const Stream& stream, int64_t row, int64_t column) {
  return {stream.data + row * stream.row_stride + column * stream.column_stride, stream.row_stride,
          stream.column_stride};
}

/// Where a chunk lies in its block, and where its registers do.
struct Chunk {
  Block block;
  int64_t row;
  int64_t column;
  float* registers;
  int64_t register_size;
};

void run_chunk(const Routine& routine, const Chunk& chunk, const Stream* operands) {
  HWY_ALIGN float splats[3][kChunkRows * kLanes];
  const auto register_of = [&](size_t instruction) {
    return Block{chunk.registers + routine.registers[instruction] * chunk.register_size,
                 round_up(chunk.block.columns, kLanes), chunk.block.rows, chunk.block.columns};
  };
  for (size_t index = 0; index < routine.code.size(); ++index) {
    const Instruction& instruction = routine.code[index];
    Arguments arguments;
    for (size_t slot = 0; slot < arguments.size(); ++slot) {
      const Source& source = instruction.arguments[slot];
      Stream& stream = arguments[slot];
      if (source.kind == Source::Kind::none) {
        break;
      }
      if (source.kind == Source::Kind::operand) {
        stream = moved(operands[source.index], chunk.row, chunk.column);
      } else if (source.kind == Source::Kind::immediate) {
        stream = {&source.value, 0, 0};
      } else {
        const Block held =
            source.kind == Source::Kind::result ? chunk.block : register_of(source.index);
        stream = {held.data, held.stride, 1};
      }
      if (stream.column_stride == 0) {
        const int64_t rows = stream.row_stride == 0 ? 1 : chunk.block.rows;
        for (int64_t row = 0; row < rows; ++row) {
          Whole().store(splat(stream.data[row * stream.row_stride]), splats[slot] + row * kLanes);
        }
        stream = {splats[slot], rows == 1 ? 0 : kLanes, 0};
      }
    }
    const bool is_last = index + 1 == routine.code.size();
    execute(instruction.function, is_last ? chunk.block : register_of(index), arguments);
  }
}

void interpret(const Routine& routine, const Block& given, const Stream* operands) {
  Block block = given;
  const auto runs_on = [&](const Stream& stream) {
    return stream.row_stride == stream.column_stride * block.columns;
  };
  if (block.stride == block.columns &&
      std::all_of(operands, operands + routine.operand_count, runs_on)) {
    block = {block.data, 0, 1, block.rows * block.columns};
  }
  HWY_ALIGN float registers[kRegisterFile];
  const int64_t size =
      std::min(kChunk, kRegisterFile / std::max(routine.register_count, 1) / kLanes * kLanes);
  const int64_t columns = std::min(block.columns, size);
  const int64_t rows = std::min(kChunkRows, size / round_up(columns, kLanes));
  for (int64_t row = 0; row < block.rows; row += rows) {
    for (int64_t column = 0; column < block.columns; column += columns) {
      const Block part{block.data + row * block.stride + column, block.stride,
                       std::min(rows, block.rows - row), std::min(columns, block.columns - column)};
      run_chunk(routine, {part, row, column, registers, size}, operands);
    }
  }
}

void install(Kernels& kernels) {
  kernels.interpret = interpret;
}

}  // namespace
}  // namespace lamina::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
void lamina::cpu::add_interpreter(Isa isa, Kernels& kernels) {
  LAMINA_FOR_ISA(isa, install)(kernels);
}
#endif
