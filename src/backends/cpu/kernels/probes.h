// Loops that do nothing useful as fast as one core can, by which its ceilings are measured.
#pragma once

#include <cstddef>
#include <cstdint>

#include "backends/cpu/isa.h"

namespace lamina::cpu {

struct Probes {
  /// Gives the operations that it did, a multiply-add counting as two.
  using Arithmetic = double (*)(std::int64_t rounds);
  /// Touches each byte once in each pass. The data is aligned, and a whole number of blocks.
  using Stream = void (*)(std::byte* data, std::int64_t bytes, std::int64_t passes);

  static constexpr std::int64_t kBlockBytes = 1024;

  Arithmetic floats = nullptr;
  /// By the fastest form of `Dot` that the processor has.
  Arithmetic bytes = nullptr;
  Stream read = nullptr;
  /// From the first half to the second.
  Stream copy = nullptr;
};

Probes probes_for(Isa isa);

}  // namespace lamina::cpu
