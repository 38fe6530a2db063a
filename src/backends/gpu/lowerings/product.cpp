#include "backends/gpu/lowerings/product.h"

#include <fmt/format.h>

#include <algorithm>
#include <array>

#include "backends/gpu/lowerings/tensor_tiles.h"
#include "backends/gpu/tuner.h"

namespace lamina::gpu {
namespace {

/// Quads of depth that a staged tile holds at a time.
constexpr int kStage = 4;

/// See product.kernel. A name gives the rows and columns of a thread, or of a staged group.
struct Tile {
  int threads() const { return across * down * slices; }

  int shared_quads() const {
    return is_staged ? kStage * (down * rows + 2) + 4 * kStage * across * quads
                     : (slices > 1 ? threads() * rows * quads : 0);
  }

  int64_t trips(int64_t taps, int64_t depth) const {
    return taps * (divide_up(depth, kLanes * (is_staged ? kStage : slices)) + 3);
  }

  std::string_view name;
  int rows;
  int quads;
  int across;
  int down;
  int slices = 1;
  bool is_staged = false;
};

constexpr std::array kTiles = {
    Tile{"4x4", 4, 1, 1, 64},
    Tile{"4x8", 4, 2, 4, 16},
    Tile{"8x4", 8, 1, 8, 8},
    Tile{"8x8", 8, 2, 4, 16},
    Tile{"4x4_sliced", 4, 1, 4, 4, 8},
    Tile{"1x4_sliced", 1, 1, 8, 1, 16},
    Tile{"64x64_staged", 4, 2, 8, 16, 1, true},
    Tile{"128x64_staged", 8, 2, 8, 16, 1, true},
};

std::string_view best_guess(const Product& product, const Gpu& gpu) {
  // Layers this deep come at the end of a network, where the maps are too small to fill a GPU.
  constexpr int64_t kDeep = 4096;
  if (product.is_one_row) {
    return "1x4_sliced";
  }
  if (product.is_fixed && product.columns <= 12) {
    return "4x4";
  }
  if (product.is_fixed && product.taps * product.depth >= kDeep && product.columns >= 512) {
    return "4x4_sliced";
  }
  const bool fills_stage = !product.is_fixed || (product.columns >= 64 && product.depth >= 16);
  return fills_stage && has_fast_shared_memory(gpu) ? "64x64_staged" : "4x8";
}

Call with_tile(Call call, const Product& product, const Tile& tile) {
  const int64_t quads = divide_up(product.columns, kLanes);
  const int64_t row_tiles = divide_up(product.batch_rows, tile.down * tile.rows);
  const int64_t column_tiles = divide_up(quads, tile.across * tile.quads);
  call.threads = tile.threads();
  call.shared_quads = tile.shared_quads();
  call.groups = product.batches * row_tiles * column_tiles;
  call.define("ROWS", tile.rows);
  call.define("QUADS", tile.quads);
  call.define("SUMS", tile.rows * tile.quads);
  call.define("ACROSS", tile.across);
  call.define("DOWN", tile.down);
  call.define("SLICES", tile.slices);
  call.define("STAGED", tile.is_staged);
  call.define("STAGE", tile.is_staged ? kStage : 0);
  call.define("FETCHES",
              tile.is_staged ? kStage * tile.down * tile.rows / call.threads : tile.rows);
  call.define("WEIGHT_FETCHES", 4 * kStage * tile.across * tile.quads / call.threads);
  call.define("RAGGED", !product.is_fixed || product.depth % kLanes != 0);
  call.pass("batches", product.batches);
  call.pass("batch_rows", product.batch_rows);
  call.pass("row_tiles", row_tiles);
  call.pass("column_tiles", column_tiles);
  call.pass("quads", quads);
  call.pass("depth", product.depth);
  return call;
}

int64_t packed_elements(const Packing& packing) {
  return (packing.bias_start() + packing.blocks * packing.quads()) * kLanes;
}

/// Without a bias, the weight stands in for it and is not read.
Call pack_call(const Packing& packing, const Array& weight, const Array* bias, const Array& to) {
  Call call("pack");
  call.bind("x", weight, Call::Use::read_elements);
  call.bind("bias", bias != nullptr ? *bias : weight, Call::Use::read_elements);
  call.bind("y", to, Call::Use::write);
  call.pass("has_bias", bias != nullptr);
  call.pass("blocks", packing.blocks);
  call.pass("block_outputs", packing.block_outputs);
  call.pass("group_outputs", packing.group_outputs);
  call.pass("quads", packing.quads());
  call.pass("taps", packing.taps);
  call.pass("inputs", packing.inputs);
  call.pass("padded_inputs", packing.padded_inputs);
  call.pass("group_pitch", packing.group_pitch);
  call.pass("output_pitch", packing.output_pitch);
  call.pass("input_pitch", packing.input_pitch);
  call.launch(packed_elements(packing) / kLanes);
  return call;
}

std::shared_ptr<Memory> pack_now(Gpu& gpu, const Fact& weight, const Tensor& bias,
                                 const Packing& packing, int64_t bytes) {
  const auto upload = [&](const Tensor& tensor) {
    return gpu.upload(tensor.data(), static_cast<int64_t>(tensor.bytes()), weight.name);
  };
  const std::array memories = {upload(weight.value), upload(bias),
                               gpu.allocate(gpu.buffer_bytes(bytes, weight.name))};
  const Array biases{{1, 0}, DType::float32};
  Call call = pack_call(packing, {{0, 0}, DType::float32}, bias ? &biases : nullptr,
                        {{2, 0}, gpu.settings.real_type});
  // One kernel serves layers with a bias and without.
  call.arguments[1].array = biases;
  const Dispatch dispatch = gpu.compile(std::move(call));
  const std::array table = {memories[0].get(), memories[1].get(), memories[2].get()};
  gpu.perform([&](Queue& queue) { Gpu::record(queue, dispatch, table); }, false);
  return memories[2];
}

}  // namespace

Array packed(Lowering& lowering, ValueId weight, ValueId bias, const Packing& packing) {
  const Graph& graph = lowering.builder.graph();
  const DType stored = lowering.gpu.settings.real_type;
  const Fact& value = lowering.fact(weight);
  if (graph.constant(weight) && (bias == kNoValue || graph.constant(bias))) {
    const int64_t bytes = packed_elements(packing) * static_cast<int64_t>(size_of(stored));
    const std::string form =
        fmt::format("{} {} {} {} {}", packing.blocks, packing.group_outputs, packing.padded_inputs,
                    packing.output_pitch, packing.input_pitch);
    const Tensor biases = graph.constant(bias);
    const auto make = [&] { return pack_now(lowering.gpu, value, biases, packing, bytes); };
    return lowering.constant(lowering.weights.find(lowering.gpu, value.value, biases, form, make),
                             stored, bytes);
  }
  StepWriter step(lowering);
  const Array weights = step.read(weight, lowering.dense(weight));
  const Array biases = bias != kNoValue ? step.read(bias, lowering.dense(bias)) : Array();
  Array result = lowering.temporary(stored, packed_elements(packing), value.name);
  step.add(pack_call(packing, weights, bias != kNoValue ? &biases : nullptr, result));
  step.finish("pack");
  return result;
}

bool is_short_enough(int64_t taps, int64_t depth) {
  return std::ranges::any_of(
      kTiles, [&](const Tile& tile) { return tile.trips(taps, depth) <= kMostTrips; });
}

std::string_view add_product(Lowering& lowering, StepWriter& step, const Product& product,
                             const Call& call) {
  const Gpu& gpu = lowering.gpu;
  std::vector<std::string_view> names;
  for (const Tile& tile : kTiles) {
    if (tile.trips(product.taps, product.depth) <= kMostTrips &&
        tile.threads() <= gpu.limits.threads &&
        16 * tile.shared_quads() <= gpu.limits.shared_bytes) {
      names.insert(tile.name == best_guess(product, gpu) ? names.begin() : names.end(), tile.name);
    }
  }
  if (names.empty()) {
    throw DeviceError("its sums are too long for any tile that the device allows");
  }
  const auto make_call = [&](std::string_view name) {
    const auto tile = std::ranges::find(kTiles, name, &Tile::name);
    return tile != kTiles.end() ? with_tile(call, product, *tile)
                                : as_tensor_product(lowering, call, product, name);
  };
  std::vector<std::string_view> faster = tensor_tiles(gpu, product);
  if (faster.empty() || !has_tensor_factors(gpu, call)) {
    return add_tiled(lowering, step, {product.layer, names, make_call});
  }
  // Beside tensor cores, only the best portable tile is worth the time of tuning.
  std::ranges::copy_if(names, std::back_inserter(faster), [&](std::string_view name) {
    return name == names[0] || name == gpu.settings.forced_tile;
  });
  return add_tiled(lowering, step, {tensor_layer(product), faster, make_call, names[0]});
}

}  // namespace lamina::gpu
