// The processor's ceilings.
#pragma once

#include "backends/cpu/isa.h"
#include "runtime/ceilings.h"

namespace lamina::cpu {

/// A process measures them once for each instruction set and count of threads, which takes about a
/// fifth of a second, and for that time 128 to 256 MiB, or 8 MiB for each of many threads.
Ceilings measured_ceilings(Isa isa, int threads);

}  // namespace lamina::cpu
