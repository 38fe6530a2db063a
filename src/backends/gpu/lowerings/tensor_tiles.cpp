#include "backends/gpu/lowerings/tensor_tiles.h"

#include <fmt/format.h>

#include <algorithm>
#include <array>
#include <bit>

namespace lamina::gpu {
namespace {

constexpr int kTensorThreads = 128;
constexpr int64_t kStepBytes = 128;
/// More tiles than this fill any device without splitting.
constexpr int64_t kMostSplitTiles = 1024;

struct TensorTile {
  int64_t stage_bytes() const { return (rows + columns) * kStepBytes; }
  int64_t sum_bytes() const { return 4 * rows * columns; }

  /// One group adds up all splits, which for a larger tile takes longer than it saves.
  bool may_split() const { return rows * columns <= 64 * 64; }

  int64_t count(const Product& product) const {
    return product.batches * divide_up(product.batch_rows, rows) *
           divide_up(product.columns, columns);
  }

  std::string_view name;
  int64_t rows;
  int64_t columns;
  int warps_down;
  /// Small tiles spend less time on a step, so they need more of them under way.
  int64_t stages;
};

constexpr std::array kTensorTiles = {
    TensorTile{"128x128_tensor", 128, 128, 2, 3}, TensorTile{"128x64_tensor", 128, 64, 2, 3},
    TensorTile{"128x32_tensor", 128, 32, 4, 3},   TensorTile{"128x16_tensor", 128, 16, 4, 3},
    TensorTile{"64x64_tensor", 64, 64, 2, 4},     TensorTile{"32x64_tensor", 32, 64, 2, 5},
    TensorTile{"32x32_tensor", 32, 32, 2, 6},
};

int64_t element_bytes(const Gpu& gpu) {
  return static_cast<int64_t>(size_of(gpu.settings.real_type));
}

int64_t steps_over(int64_t taps, const Product& product, const Gpu& gpu) {
  return divide_up(taps * round_up(product.depth, kLanes) * element_bytes(gpu), kStepBytes);
}

/// Without asynchronous copies, a third stage would only take room.
int64_t stages_of(const TensorTile& tile, const Gpu& gpu) {
  return gpu.device->info().architecture < 80
             ? 2
             : std::clamp<int64_t>(gpu.limits.shared_bytes / tile.stage_bytes(), 2, tile.stages);
}

struct Estimate {
  double cycles;
  int64_t splits;
};

/// The constants are round figures for one multiprocessor of an A100 or H100, and not measured.
Estimate estimate(const TensorTile& tile, const Product& product, const Gpu& gpu) {
  constexpr double kCachedBytesInCycle = 40;
  constexpr double kHalfProductsInCycle = 1200;
  constexpr double kResultsInCycle = 8;
  constexpr double kCyclesToStart = 400;
  constexpr double kCyclesToMeet = 2000;
  const auto area = static_cast<double>(tile.rows * tile.columns);
  const double step = std::max(static_cast<double>(tile.stage_bytes()) / kCachedBytesInCycle,
                               area * 64 / kHalfProductsInCycle);
  const int64_t steps = steps_over(product.usual_taps, product, gpu);
  const auto with_splits = [&](int64_t splits) {
    const int64_t waves = divide_up(tile.count(product) * splits, gpu.device->info().processors);
    const double group = kCyclesToStart + static_cast<double>(divide_up(steps, splits)) * step +
                         area / kResultsInCycle;
    const double joining =
        kCyclesToMeet + static_cast<double>(splits * tile.sum_bytes()) / kCachedBytesInCycle;
    return Estimate{static_cast<double>(waves) * group + (splits > 1 ? joining : 0), splits};
  };
  Estimate best = with_splits(1);
  if (tile.may_split() && tile.count(product) <= kMostSplitTiles) {
    for (int64_t splits = 2; splits <= std::min<int64_t>(steps, 16); ++splits) {
      best = std::ranges::min(best, with_splits(splits), {}, &Estimate::cycles);
    }
  }
  return best;
}

const Array& array_of(const Call& call, std::string_view name) {
  return std::ranges::find(call.arguments, name, &Call::Argument::name)->array;
}

/// All layers share the counters: a device runs one kernel at a time, and each leaves them at zero.
void bind_split_buffers(Lowering& lowering, Call& call, int64_t partial_sums) {
  constexpr int64_t kBytes = 4 * kMostSplitTiles;
  const auto make_zeros = [&] {
    return lowering.gpu.upload(std::vector<char>(kBytes).data(), kBytes, {});
  };
  std::shared_ptr<Memory> zeros =
      lowering.weights.find(lowering.gpu, {}, {}, "arrivals", make_zeros);
  call.bind("arrivals", lowering.constant(std::move(zeros), DType::uint32, kBytes),
            Call::Use::update);
  call.bind("partials", lowering.temporary(DType::float32, partial_sums, "the partial sums"),
            Call::Use::write);
}

}  // namespace

std::vector<std::string_view> tensor_tiles(const Gpu& gpu, const Product& product) {
  const int architecture = gpu.device->info().architecture;
  const bool is_allowed = gpu.settings.real_type == DType::float16
                              ? architecture >= 75
                              : gpu.settings.allows_tf32 && architecture >= 80;
  std::vector<std::string_view> names;
  if (!is_allowed || gpu.settings.has_least_limits) {
    return names;
  }
  std::vector<std::pair<double, std::string_view>> ranked;
  ranked.reserve(kTensorTiles.size());
  for (const TensorTile& tile : kTensorTiles) {
    ranked.emplace_back(estimate(tile, product, gpu).cycles, tile.name);
  }
  std::ranges::sort(ranked);
  names.reserve(ranked.size());
  for (const auto& [cycles, name] : ranked) {
    names.push_back(name);
  }
  return names;
}

void use_tensor_tile(Lowering& lowering, Call& call, const Product& product,
                     std::string_view name) {
  const Gpu& gpu = lowering.gpu;
  const TensorTile& tile = *std::ranges::find(kTensorTiles, name, &TensorTile::name);
  const int64_t splits = estimate(tile, product, gpu).splits;
  const int64_t quads = divide_up(product.columns, kLanes);
  const int64_t stages = stages_of(tile, gpu);
  // A shallow product never gets round the ring, and leaves the room to more groups.
  const int64_t used_stages =
      product.is_fixed ? std::min(stages, steps_over(product.taps, product, gpu)) : stages;
  call.threads = kTensorThreads;
  call.shared_quads =
      static_cast<int>(std::max(used_stages * tile.stage_bytes(), tile.sum_bytes()) / 16);
  call.groups = tile.count(product) * splits;
  call.define("ELEMENT_BYTES", element_bytes(gpu));
  call.define("TILE_ROWS", tile.rows);
  call.define("TILE_COLUMNS", tile.columns);
  call.define("WARPS_DOWN", tile.warps_down);
  call.define("STAGES", stages);
  call.define("MAY_SPLIT", tile.may_split());
  call.define("WEIGHT_CHUNK",
              product.is_fixed && quads % 2 == 0 ? 16 : kLanes * element_bytes(gpu));
  call.pass("batches", product.batches);
  call.pass("batch_rows", product.batch_rows);
  call.pass("row_tiles", divide_up(product.batch_rows, tile.rows));
  call.pass("column_tiles", divide_up(product.columns, tile.columns));
  call.pass("quads", quads);
  call.pass("depth", product.depth);
  call.pass("splits", splits);
  if (tile.may_split()) {
    bind_split_buffers(lowering, call, splits > 1 ? call.groups * tile.rows * tile.columns : 0);
  }
}

bool has_tensor_factors(const Gpu& gpu, const Call& call) {
  return array_of(call, "a").stored == gpu.settings.real_type &&
         array_of(call, "b").stored == gpu.settings.real_type;
}

Call as_tensor_product(Lowering& lowering, Call call, const Product& product,
                       std::string_view name) {
  const Array& rows = array_of(call, "a");
  const auto is_whole = [](int64_t elements) { return elements % (2 * kLanes) == 0; };
  const bool has_pairs_of_quads =
      product.is_fixed && is_whole(round_up(product.depth, kLanes)) && is_whole(rows.start()) &&
      std::ranges::all_of(rows.strides,
                          [&](int64_t stride) { return stride == 1 || is_whole(stride); });
  call.kernel = "tensor_product";
  call.define("ROW_CHUNK", has_pairs_of_quads ? 16 : kLanes * element_bytes(lowering.gpu));
  call.define("RAGGED", !product.is_fixed || product.depth % kLanes != 0);
  use_tensor_tile(lowering, call, product, name);
  return call;
}

std::string tensor_layer(const Product& product) {
  const auto size_class = [](int64_t count) {
    return std::bit_width(static_cast<uint64_t>(count)) / 2;
  };
  return fmt::format("{} on tensor cores, of the sizes {} {} {}", product.layer,
                     size_class(product.batches * product.batch_rows), size_class(product.columns),
                     size_class(product.depth));
}

}  // namespace lamina::gpu
