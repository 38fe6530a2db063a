// The processor's ceilings.
#pragma once

#include "backends/cpu/isa.h"
#include "runtime/ceilings.h"

namespace lamina::cpu {

/// A process measures them once for each instruction set and count of threads, which takes about a
/// fifth of a second and 128 MiB.
Ceilings measured_ceilings(Isa isa, int threads);

}  // namespace lamina::cpu
