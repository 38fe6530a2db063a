#include "backends/cpu/lanes.h"

namespace lamina::cpu {

LaneReader::LaneReader(Lowering& lowering, StepBuilder& step, ValueId id,
                       const std::vector<bool>& along) {
  const Fact& fact = lowering.fact(id);
  const Placement& placement = lowering.builder.placement(id);
  address = step.read(id, placement);
  const Order given = order_of(fact.shape, placement.strides);
  order.reserve(given.size());
  for (const bool last : {false, true}) {
    const size_t first = order.size();
    std::ranges::copy_if(given, std::back_inserter(order),
                         [&](int axis) { return along[axis] == last; });
    (last ? lane : starts) = ChunkReader(lowering.kernels.isa, fact.dtype, fact.shape,
                                         placement.strides, Axes(order).subspan(first));
  }
}

bool LaneReader::prefers_whole_lanes() const {
  // Either way has a cost for each call, which about this many elements outweigh.
  constexpr int64_t kEnough = 32;
  if (starts.size() < kEnough / 2) {
    return lane.size() > starts.size();
  }
  return lane.size() >= kEnough && std::abs(lane.run_stride()) < std::abs(starts.run_stride());
}

Pieces LaneReader::batches() const {
  const bool are_adjacent = starts.run_stride() == 1 && starts.run_size() >= 64;
  return {starts.size(), are_adjacent ? kChunkValues / 2 : kChunkValues / 4, 32};
}

Address write_by_lanes(Lowering& lowering, StepBuilder& step, ValueId id, const LaneReader& lanes,
                       const std::vector<bool>& along) {
  const Shape& shape = lowering.fact(id).shape;
  Order order = lanes.order;
  if (shape.size() < order.size()) {
    order.resize(shape.size());
    for (int& axis : order) {
      axis -= static_cast<int>(std::count(along.begin(), along.begin() + axis, true));
    }
  }
  return step.write(id, lowering.builder.allocate(id, strides_in(shape, order)));
}

}  // namespace lamina::cpu
