#include "backends/gpu/tuner.h"

#include <fmt/format.h>

#include <algorithm>
#include <cmath>
#include <cstring>
#include <future>
#include <random>

#include "base/elements.h"

namespace lamina::gpu {
namespace {

constexpr int kTimings = 3;
/// Short kernels are repeated, so that the timing is not that of a submission.
constexpr double kLeastMilliseconds = 1;
constexpr double kMostRepeats = 50;
/// Another tile must beat the best guess by more than noise.
constexpr double kLeastGain = 1.03;
/// Made-up numbers repeat after this many. It is a prime, so that no stride falls in step with it.
constexpr int64_t kPatternLength = 65521;

/// The buffers of a plan's dispatches, outside of any run.
class Bench {
 public:
  explicit Bench(Lowering& lowering) : lowering_(lowering) {}

  /// What the dispatches leave in the buffer `result`.
  std::vector<double> run(const std::vector<Dispatch>& dispatches, int result) {
    for (const Dispatch& dispatch : dispatches) {
      std::ranges::for_each(dispatch.buffers, [&](int buffer) { provide(buffer); });
    }
    fill(result);
    time(dispatches, 1);
    const Tensor values = tensor_for(result);
    lowering_.gpu.download(*table_[result], values.data(), static_cast<int64_t>(values.bytes()));
    return to_doubles(values);
  }

  double fastest_time(const std::vector<Dispatch>& dispatches) {
    double best = time(dispatches, 1);
    const int repeats = static_cast<int>(std::clamp(kLeastMilliseconds / best, 1.0, kMostRepeats));
    for (int timing = 1; timing < kTimings; ++timing) {
      best = std::min(best, time(dispatches, repeats) / repeats);
    }
    return best;
  }

 private:
  Tensor tensor_for(int index) const {
    const Buffer& buffer = lowering_.builder.buffer({index});
    return {buffer.stored, {buffer.bytes / static_cast<int64_t>(size_of(buffer.stored))}};
  }

  void fill(int index) {
    const Tensor tensor = tensor_for(index);
    std::minstd_rand random(index + 1);
    const Tensor pattern(tensor.dtype(), {std::min(tensor.size(), kPatternLength)});
    std::vector<double> values(pattern.size());
    std::ranges::generate(values,
                          [&] { return std::generate_canonical<double, 24>(random) * 2 - 1; });
    store(values, pattern);
    for (size_t start = 0; start < tensor.bytes(); start += pattern.bytes()) {
      std::memcpy(static_cast<char*>(tensor.data()) + start, pattern.data(),
                  std::min(pattern.bytes(), tensor.bytes() - start));
    }
    table_[index] = owned_
                        .emplace_back(lowering_.gpu.upload(
                            tensor.data(), static_cast<int64_t>(tensor.bytes()), {}))
                        .get();
  }

  void provide(int index) {
    table_.resize(std::max<size_t>(table_.size(), index + 1));
    const Buffer& buffer = lowering_.builder.buffer({index});
    if (buffer.role == Buffer::Role::constant) {
      table_[index] = static_cast<Memory*>(const_cast<void*>(buffer.elements.get()));
    } else if (table_[index] == nullptr) {
      fill(index);
    }
  }

  double time(const std::vector<Dispatch>& dispatches, int repeats) {
    const auto record = [&](Queue& queue) {
      for (int repeat = 0; repeat < repeats; ++repeat) {
        for (const Dispatch& dispatch : dispatches) {
          Gpu::record(queue, dispatch, table_);
        }
      }
    };
    return lowering_.gpu.perform(record, true);
  }

  Lowering& lowering_;
  std::vector<Memory*> table_;
  std::vector<std::shared_ptr<Memory>> owned_;
};

/// Sums in another order round otherwise, and an epilogue such as Floor magnifies that in a few
/// elements. A faulty tile is wrong in many, or in a stretch of neighbours.
bool agree(const std::vector<double>& got, const std::vector<double>& want) {
  double squares = 0;
  for (const double value : want) {
    squares += std::isfinite(value) ? value * value : 0;
  }
  const double typical = std::sqrt(squares / static_cast<double>(want.size()));
  constexpr size_t kLongestStretch = 7;
  size_t differing = 0;
  size_t stretch = 0;
  for (size_t index = 0; index < want.size(); ++index) {
    const double a = got[index];
    const double b = want[index];
    const bool is_close = std::abs(a - b) <= 1e-2 * (std::abs(b) + typical);
    stretch = is_close || a == b || (std::isnan(a) && std::isnan(b)) ? 0 : stretch + 1;
    differing += stretch > 0 ? 1 : 0;
    if (stretch > kLongestStretch) {
      return false;
    }
  }
  return differing <= want.size() / 1000;
}

/// NVRTC takes about a second for each, and unlike some drivers works on any number of threads.
void compile_side_by_side(Gpu& gpu, const TileChoice& choice) {
  std::vector<std::future<Dispatch>> jobs;
  jobs.reserve(choice.tiles.size());
  for (const std::string_view tile : choice.tiles) {
    jobs.push_back(std::async(&Gpu::compile, &gpu, choice.make_call(tile)));
  }
}

std::string_view time_tiles(Lowering& lowering, const TileChoice& choice) {
  if (lowering.gpu.device->info().dialect == Dialect::cuda) {
    compile_side_by_side(lowering.gpu, choice);
  }
  Bench bench(lowering);
  std::vector<double> wanted;
  std::string_view best;
  double best_time = 0;
  std::vector<std::string_view> tiles = choice.tiles;
  std::iter_swap(tiles.begin(), std::ranges::find(tiles, choice.standard));
  for (const std::string_view tile : tiles) {
    Call call = choice.make_call(tile);
    const int result =
        std::ranges::find(call.arguments, "y", &Call::Argument::name)->array.address.buffer;
    std::vector<Dispatch> dispatches;
    try {
      dispatches = lowering.compile(std::move(call));
    } catch (const DeviceError& error) {
      if (lowering.gpu.device->is_lost()) {
        throw;
      }
      lowering.gpu.settings.warn(fmt::format("the tile {} is dropped: {}", tile, error.what()));
      continue;
    }
    std::vector<double> values = bench.run(dispatches, result);
    if (best.empty()) {
      wanted = std::move(values);
    } else if (!agree(values, wanted)) {
      lowering.gpu.settings.warn(
          fmt::format("the tile {} gives other results than {} for {}, and is dropped", tile,
                      choice.standard, choice.layer));
      continue;
    }
    const double time = bench.fastest_time(dispatches) / (tile == choice.tiles[0] ? kLeastGain : 1);
    if (best.empty() || time < best_time) {
      best = tile;
      best_time = time;
    }
  }
  return best.empty() ? choice.tiles[0] : best;
}

std::string_view choose_tile(Lowering& lowering, const TileChoice& choice) {
  const Gpu& gpu = lowering.gpu;
  const std::string layer = fmt::format("{} in {}", choice.layer, name_of(gpu.settings.real_type));
  for (const std::string& name :
       {gpu.settings.forced_tile, gpu.programs->recall(layer).value_or("")}) {
    if (const auto found = std::ranges::find(choice.tiles, name); found != choice.tiles.end()) {
      return *found;
    }
  }
  if (!gpu.settings.tunes || choice.tiles.size() == 1) {
    return choice.tiles[0];
  }
  const std::string_view best = time_tiles(lowering, choice);
  gpu.programs->remember(layer, std::string(best));
  return best;
}

}  // namespace

std::string_view add_tiled(Lowering& lowering, StepWriter& step, const TileChoice& choice) {
  std::vector<std::string_view> tiles = choice.tiles;
  std::iter_swap(tiles.begin(), std::ranges::find(tiles, choose_tile(lowering, choice)));
  // A driver may find only now that a tile needs more registers than its threads can have.
  std::string refusals;
  for (const std::string_view tile : tiles) {
    try {
      step.add(choice.make_call(tile));
    } catch (const DeviceError& error) {
      if (tile == tiles.back() || lowering.gpu.device->is_lost()) {
        throw;
      }
      refusals += fmt::format("the tile {} is dropped: {}; ", tile, error.what());
      continue;
    }
    if (!refusals.empty()) {
      lowering.gpu.settings.warn(fmt::format("{}{} runs instead", refusals, tile));
    }
    return tile;
  }
  throw DeviceError("the device allows no tile for it");
}

}  // namespace lamina::gpu
