// A tensor seen as lanes along some of its axes, for operators that give a result for each lane.
#pragma once

#include "backends/cpu/chunks.h"
#include "backends/cpu/lowering.h"

namespace lamina::cpu {

/// Reads the tensor where it lies, whatever its strides. It is not empty.
struct LaneReader {
  /// `along` says for each axis whether the lanes run along it.
  LaneReader(Lowering& lowering, StepBuilder& step, ValueId id, const std::vector<bool>& along);

  /// Whether to take one lane at a time, rather than one element of many lanes.
  bool prefers_whole_lanes() const;

  /// How many lanes to take side by side, so that the cache holds what they share.
  Pieces batches() const;

  Address address;
  /// Through the first elements of all lanes, and through one lane.
  ChunkReader starts;
  ChunkReader lane;
  /// The other axes as `starts` takes them, and then those of the lanes.
  Order order;
};

/// Places a result that has the axes of the input, or only those that the lanes do not run along.
/// It is dense in the reader's order, so each lane's part of it is too.
Address write_by_lanes(Lowering& lowering, StepBuilder& step, ValueId id, const LaneReader& lanes,
                       const std::vector<bool>& along);

}  // namespace lamina::cpu
