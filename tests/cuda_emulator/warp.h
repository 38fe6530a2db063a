// ldmatrix and mma.sync, by the layouts in the PTX manual's "Matrix Fragments for mma".
#pragma once

#include <array>
#include <span>

#include "cuda_emulator/machine.h"

namespace emulator {

constexpr int kWarp = 32;

using Warp = std::array<Registers*, kWarp>;

/// Reports an address that is misaligned or outside of `shared`.
char* shared_bytes_at(std::span<char> shared, unsigned address, unsigned bytes);

void execute_together(Collective instruction, const Warp& warp, std::span<char> shared);

}  // namespace emulator
