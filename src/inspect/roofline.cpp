#include "inspect/roofline.h"

namespace lamina {
namespace {

/// That of the next smaller size that was measured, so that it stays a ceiling.
double bandwidth_over(double bytes, const Ceilings& ceilings) {
  double gbps = ceilings.bandwidths.front().gbps;
  for (const Ceilings::Bandwidth& measured : ceilings.bandwidths) {
    gbps = static_cast<double>(measured.bytes) <= bytes ? measured.gbps : gbps;
  }
  return gbps;
}

}  // namespace

Floor floor_of(const Demand& demand, const Ceilings& ceilings) {
  constexpr double kPerMillisecond = 1e6;
  const double nanoseconds = demand.tensor_bytes / bandwidth_over(demand.tensor_bytes, ceilings) +
                             demand.weight_bytes / bandwidth_over(demand.plan_bytes, ceilings);
  return {demand.operations / (ceilings.*demand.rate) / kPerMillisecond,
          nanoseconds / kPerMillisecond};
}

}  // namespace lamina
