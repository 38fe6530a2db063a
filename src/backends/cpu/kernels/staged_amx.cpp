// Staged products by Intel's matrix extensions. As assembly they need no compiler flag.

#include "backends/cpu/kernels/staged.h"

#if defined(__x86_64__)

#include <utility>

namespace lamina::cpu {
namespace {

constexpr int64_t kHalf = StagedBlock::kHalf;
constexpr int64_t kRowBytes = StagedBlock::kRowBytes;

// The eight tiles: the sums' quarters in row-major order, then the halves of the inputs and of the
// weights.
constexpr int kInputs = 4;
constexpr int kWeights = 6;

void configure() {
  struct alignas(64) Configuration {
    uint8_t palette = 1;
    std::array<uint8_t, 15> reserved{};
    std::array<uint16_t, 16> row_bytes = {64, 64, 64, 64, 64, 64, 64, 64};
    std::array<uint8_t, 16> rows = {16, 16, 16, 16, 16, 16, 16, 16};
  };
  static constexpr Configuration kWholeTiles;
  asm volatile("ldtilecfg %0" : : "m"(kWholeTiles));
}

/// Tiles in use would be saved at each switch of threads, and keep the core from deep sleep.
void release() {
  asm volatile("tilerelease");
}

template <int kTile>
void load(const std::byte* from, int64_t stride = kRowBytes) {
  asm volatile("tileloadd (%0,%1), %%tmm%c2" : : "r"(from), "r"(stride), "i"(kTile) : "memory");
}

/// Inputs that pass through should not push the weights out of the cache.
template <int kTile>
void load_inputs(const std::byte* from, bool streams) {
  if (streams) {
    asm volatile("tileloaddt1 (%0,%1), %%tmm%c2"
                 :
                 : "r"(from), "r"(kRowBytes), "i"(kTile)
                 : "memory");
  } else {
    load<kTile>(from);
  }
}

template <int kTile>
void start_sums(const StagedBlock& block) {
  if (block.start == nullptr) {
    asm volatile("tilezero %%tmm%c0" : : "i"(kTile));
  } else {
    load<kTile>(static_cast<const std::byte*>(block.start) +
                    kTile / 2 * kHalf * block.start_stride + kTile % 2 * kRowBytes,
                block.start_stride);
  }
}

template <int kTile>
void store_sums(const StagedBlock& block) {
  std::byte* to = static_cast<std::byte*>(block.sums) + kTile / 2 * kHalf * block.stride +
                  kTile % 2 * kRowBytes;
  asm volatile("tilestored %%tmm%c2, (%0,%1)"
               :
               : "r"(to), "r"(block.stride), "i"(kTile)
               : "memory");
}

#define LAMINA_TILE_DOT(instruction)                       \
  asm volatile(instruction " %%tmm%c0, %%tmm%c1, %%tmm%c2" \
               :                                           \
               : "i"(kWeights + kTile % 2), "i"(kInputs + kTile / 2), "i"(kTile))

template <Term kTerm, int kTile>
void add_dot() {
  if constexpr (kTerm == Term::bfloat16 || kTerm == Term::float32) {
    LAMINA_TILE_DOT("tdpbf16ps");
  } else if constexpr (kTerm == Term::unsigned_byte) {
    LAMINA_TILE_DOT("tdpbusd");
  } else {
    LAMINA_TILE_DOT("tdpbssd");
  }
}

#undef LAMINA_TILE_DOT

/// One product of a step. An operand that is not new is in its tiles already. A tile is loaded just
/// before its first use, since it must wait for its last one.
template <Term kTerm, bool kIsTall, bool kIsWide, bool kNewInputs, bool kNewWeights>
[[gnu::always_inline]] inline void add_dots(const std::byte* inputs, const std::byte* weights,
                                            bool streams) {
  if constexpr (kNewInputs) {
    load_inputs<kInputs>(inputs, streams);
  }
  if constexpr (kNewWeights) {
    load<kWeights>(weights);
  }
  add_dot<kTerm, 0>();
  if constexpr (kIsWide && kNewWeights) {
    load<kWeights + 1>(weights + StagedBlock::kHalfBytes);
  }
  if constexpr (kIsWide) {
    add_dot<kTerm, 1>();
  }
  if constexpr (kIsTall && kNewInputs) {
    load_inputs<kInputs + 1>(inputs + StagedBlock::kHalfBytes, streams);
  }
  if constexpr (kIsTall) {
    add_dot<kTerm, 2>();
  }
  if constexpr (kIsWide && kIsTall) {
    add_dot<kTerm, 3>();
  }
}

/// `kTiles` are the quarters of the sums that the block has.
template <Term kTerm, int... kTiles>
[[gnu::flatten]] void multiply_tiles(const StagedBlock& given, FunctionRef<void()> meanwhile) {
  constexpr bool kIsWide = ((kTiles == 1) || ...);
  constexpr bool kIsTall = ((kTiles == 2) || ...);
  constexpr size_t kProducts = kTerm == Term::float32 ? kPartPairs.size() : 1;
  constexpr size_t kFirst = kPartPairs.size() - kProducts;
  const StagedBlock block = given;  // A copy that no store can alias.
  (start_sums<kTiles>(block), ...);
  const std::byte* weights = block.weights;
  const std::byte* prefetch = block.prefetch;
  const int64_t prefetch_lines = divide_up(block.prefetch_lines, kProducts);
  for (const int64_t step : block.steps) {
    const auto add_product = [&]<size_t kIndex>() {
      constexpr auto kPair = kPartPairs[kIndex];
      constexpr auto kLast = kIndex > kFirst ? kPartPairs[kIndex - 1] : std::array{-1, -1};
      add_dots<kTerm, kIsTall, kIsWide, kPair[0] != kLast[0], kPair[1] != kLast[1]>(
          block.inputs + step + kPair[0] * block.part_stride,
          weights + kPair[1] * StagedBlock::kStepBytes, block.streams_inputs);
      for (int64_t line = 0; line < prefetch_lines; ++line, prefetch += kRowBytes) {
        __builtin_prefetch(prefetch, 0, 2);
      }
    };
    [&]<size_t... kIndices>(std::index_sequence<kIndices...>) {
      (add_product.template operator()<kFirst + kIndices>(), ...);
    }(std::make_index_sequence<kProducts>());
    weights += (kTerm == Term::float32 ? 3 : 1) * StagedBlock::kStepBytes;
  }
  meanwhile();
  (store_sums<kTiles>(block), ...);
}

template <Term kTerm>
void multiply(const StagedBlock& block, FunctionRef<void()> meanwhile) {
  constexpr std::array kByShape = {multiply_tiles<kTerm, 0>, multiply_tiles<kTerm, 0, 1>,
                                   multiply_tiles<kTerm, 0, 2>, multiply_tiles<kTerm, 0, 1, 2, 3>};
  kByShape[(block.rows > kHalf ? 2 : 0) + (block.columns > kHalf ? 1 : 0)](block, meanwhile);
}

}  // namespace

StagedKernels amx_staged_kernels(Term term) {
  constexpr std::array kMultiply = {multiply<Term::bfloat16>, multiply<Term::float32>,
                                    multiply<Term::unsigned_byte>, multiply<Term::signed_byte>};
  StagedKernels kernels = avx512_staged_kernels(term);
  kernels.step_cycles = amx_step_cycles(term);
  kernels.enter = configure;
  kernels.leave = release;
  kernels.multiply = kMultiply[static_cast<int>(term)];
  return kernels;
}

}  // namespace lamina::cpu

#endif
