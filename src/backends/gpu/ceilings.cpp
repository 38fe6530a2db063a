#include "backends/gpu/ceilings.h"

#include <algorithm>
#include <array>

#include "backends/gpu/lowering.h"

namespace lamina::gpu {
namespace {

constexpr int64_t kProbeChains = 8;
constexpr int64_t kProbeRepeats = 8;
constexpr int64_t kProbeTrips = 64;
constexpr double kSteadyMilliseconds = 5;

/// The shortest time of one dispatch, among submissions that are long enough to be timed well.
double shortest_time(Gpu& gpu, const Dispatch& dispatch, std::span<Memory* const> table) {
  const auto time = [&](int repeats) {
    const auto record = [&](Queue& queue) {
      for (int repeat = 0; repeat < repeats; ++repeat) {
        Gpu::record(queue, dispatch, table);
      }
    };
    return gpu.perform(record, true) / repeats;
  };
  time(1);
  const int repeats = static_cast<int>(std::clamp(kSteadyMilliseconds / time(1), 1.0, 200.0));
  return std::min({time(repeats), time(repeats), time(repeats)});
}

double measure_gflops(Gpu& gpu) {
  // Enough to fill the largest GPU several times over.
  const int64_t threads = gpu.device->info().is_software ? 1 << 13 : 1 << 20;
  const std::shared_ptr<Memory> results = gpu.allocate(16 * threads);
  Call call("probe");
  call.define("CHAINS", kProbeChains);
  call.define("REPEATS", kProbeRepeats);
  call.pass("count", threads);
  call.pass("trips", kProbeTrips);
  call.pass_real("factor", 0.5F);
  call.pass_real("term", 1);
  call.bind("y", {{0, 0}, DType::float32}, Call::Use::write);
  call.launch(threads);
  const auto flops =
      static_cast<double>(2 * kLanes * kProbeChains * kProbeRepeats * kProbeTrips * threads);
  return flops / shortest_time(gpu, gpu.compile(std::move(call)), std::array{results.get()}) / 1e6;
}

double measure_gbps(Gpu& gpu, int64_t bytes) {
  const std::shared_ptr<Memory> from = gpu.allocate(bytes / 2);
  const std::shared_ptr<Memory> to = gpu.allocate(bytes / 2);
  const Array source{{0, 0}};
  const Dispatch copy = gpu.compile(words_call(&source, {{1, 0}}, bytes / 2));
  return static_cast<double>(bytes) / shortest_time(gpu, copy, std::array{from.get(), to.get()}) /
         1e6;
}

}  // namespace

Ceilings measure_ceilings(Gpu& gpu) {
  Ceilings ceilings{.gflops = measure_gflops(gpu)};
  ceilings.int8_gops = ceilings.gflops;
  // One size that the last cache of a large GPU holds, and one that none does.
  const int64_t large = gpu.device->info().is_software ? 32 << 20 : 256 << 20;
  const double beyond = measure_gbps(gpu, large);
  ceilings.bandwidths = {{large / 16, std::max(measure_gbps(gpu, large / 16), beyond)},
                         {large, beyond}};
  return ceilings;
}

}  // namespace lamina::gpu
