// Bounds on what a model may ask for, so that a damaged or hostile file is refused quickly.
#pragma once

#include <cstdint>
#include <optional>

namespace lamina {

/// The defaults are above what real models need. Past one on bytes comes `DeviceError`, and past
/// any other `Unsupported`.
struct Limits {
  /// Of any one tensor.
  std::int64_t tensor_bytes = std::int64_t{64} << 30;
  /// The host memory that the session holds at one time: weights and their packed forms, arenas,
  /// and results until they are freed. By default all that the machine, or this process's
  /// control group, has.
  std::optional<std::int64_t> memory_bytes;
  /// In the whole model, with its functions inlined.
  std::int64_t nodes = 1'000'000;
  /// Of one loop, together with those of the loops inside it.
  std::int64_t loop_trips = 4'000'000;
};

}  // namespace lamina
