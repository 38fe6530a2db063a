// How near a step comes to what the machine could do.
#pragma once

#include "runtime/ceilings.h"

namespace lamina {

/// What one call of a step asks of the machine.
struct Demand {
  /// Those that the kernel really does, so fewer than the plain FLOPs for Winograd's method.
  double operations = 0;
  /// The ceiling for their type.
  double Ceilings::* rate = &Ceilings::gflops;
  /// These may still be in cache from the step before.
  double tensor_bytes = 0;
  /// These were last read a whole pass through the plan ago, which touches `plan_bytes`.
  double weight_bytes = 0;
  double plan_bytes = 0;
};

/// The least time that a step could take, by each of the two limits.
struct Floor {
  double compute_ms = 0;
  double memory_ms = 0;
};

Floor floor_of(const Demand& demand, const Ceilings& ceilings);

}  // namespace lamina
