#include "backends/gpu/lowerings/deform.h"

#include <fmt/format.h>

#include <algorithm>

#include "backends/gpu/lowerings/tensor_tiles.h"
#include "backends/gpu/tuner.h"

namespace lamina::gpu {
namespace {

constexpr std::array kForwardDeformTiles = {kNarrowDeformTile, kSquareDeformTile, kWideDeformTile};

/// Those that keep a thread's loops short enough, the best guess first.
std::vector<std::string_view> forward_tiles(const Deformation& layer, bool has_many_registers) {
  const int64_t outputs = layer.sizes.group_outputs();
  const DeformTile& best = outputs <= 16                          ? kNarrowDeformTile
                           : outputs >= 128 && has_many_registers ? kWideDeformTile
                                                                  : kSquareDeformTile;
  std::vector<std::string_view> names;
  for (const DeformTile& tile : kForwardDeformTiles) {
    const int64_t stages =
        divide_up(layer.matrix().most_line_quads(kLanes * tile.all_quads()), DeformTile::kStage);
    const int64_t fetches = DeformTile::kStage * tile.all_rows() / tile.threads();
    if (layer.taps() * (stages * layer.stage_trips(fetches) + 2) <= kMostTrips) {
      names.insert(tile.name == best.name ? names.begin() : names.end(), tile.name);
    }
  }
  return names;
}

bool takes_deform_conv(const Node& node, const Facts& facts) {
  const Deformation layer(node, facts);
  return layer.is_within_reach(facts) && !forward_tiles(layer, false).empty();
}

/// `common` has all but the tile. Gives the name of the tile.
std::string_view add_deform_product(Lowering& lowering, StepWriter& step, const Deformation& layer,
                                    const Call& common) {
  const DeformSizes& sizes = layer.sizes;
  const Product product{
      .layer = fmt::format("DeformConv {}x({} to {}) {} taps, {} offset groups", sizes.groups,
                           sizes.group_inputs(), sizes.group_outputs(), layer.taps(),
                           sizes.offset_groups),
      .batches = sizes.groups,
      .batch_rows = layer.pixels(),
      .columns = sizes.group_outputs(),
      .taps = layer.taps(),
      .depth = sizes.group_inputs()};
  const auto make_call = [&](std::string_view name) {
    Call call = common;
    const auto tile = std::ranges::find(kForwardDeformTiles, name, &DeformTile::name);
    if (tile == kForwardDeformTiles.end()) {
      call.kernel = "deform_tensor";
      use_tensor_tile(lowering, call, product, name);
      return call;
    }
    const int64_t quads = divide_up(sizes.outputs, kLanes);
    const int64_t column_tiles = divide_up(quads, tile->all_quads());
    set_tile(call, *tile);
    call.pass("quads", quads);
    call.pass("column_tiles", column_tiles);
    call.groups = divide_up(layer.pixels(), tile->all_rows()) * column_tiles;
    return call;
  };
  const auto portable = forward_tiles(layer, has_fast_shared_memory(lowering.gpu));
  std::vector<std::string_view> faster = tensor_tiles(lowering.gpu, product);
  const bool has_whole_quads =
      sizes.groups == 1 || (product.depth % kLanes == 0 && product.columns % kLanes == 0);
  if (faster.empty() || !has_whole_quads || layer.splits_quads()) {
    return add_tiled(lowering, step, {product.layer, portable, make_call});
  }
  faster.push_back(portable[0]);
  return add_tiled(lowering, step, {tensor_layer(product), faster, make_call, portable[0]});
}

void lower_deform_conv(Lowering& lowering, const Node& node) {
  const Deformation layer(node, lowering.builder.facts());
  const DeformSizes& sizes = layer.sizes;
  const Layout layout = Layout::pixels(4);
  const Packing packing =
      layer.matrix().packing(layer.taps(), layer.taps(), sizes.group_inputs() * layer.taps());
  StepWriter step(lowering, node);
  Call common = layer.start_call("deform_forward", lowering, step, layer.matrix());
  common.walk(sizes.output_shape(), layout.row_axes, layout.lane_axis);
  common.bind("b", packed(lowering, node.inputs[1], node.input(3), packing), Call::Use::read_quads);
  common.pass("bias_start", packing.bias_start());
  const Tail tail = step.tail(node);
  common.emit(step.write(node.outputs[0], lowering.allocate(node.outputs[0], layout)), tail);

  step.finish(fmt::format("deform_conv_{}", add_deform_product(lowering, step, layer, common)));
}

}  // namespace

int64_t DeformMatrix::most_line_quads(int64_t tile_columns) const {
  const int64_t columns = groups * group_columns;
  int64_t most = 0;
  for (int64_t first = 0; first < columns; first += tile_columns) {
    const int64_t last = std::min(first + tile_columns, columns) - 1;
    most = std::max(most, divide_up((last / group_columns + 1) * group_lines, kLanes) -
                              first / group_columns * group_lines / kLanes);
  }
  return most;
}

Packing DeformMatrix::packing(int64_t taps, int64_t line_pitch, int64_t column_pitch) const {
  return {.block_outputs = groups * group_columns,
          .group_outputs = group_columns,
          .taps = taps,
          .inputs = group_lines,
          .padded_inputs = group_lines,
          .group_pitch = group_lines * group_columns * taps,
          .output_pitch = column_pitch,
          .input_pitch = line_pitch};
}

Deformation::Deformation(const Node& given, const Facts& facts)
    : node(given),
      op(*operator_as<DeformOperator>(given)),
      sizes(op.sizes(ArgumentList(facts, given.inputs))) {}

bool Deformation::is_within_reach(const Facts& facts) const {
  // An offset is below this too, so a sum fits 32 bits.
  constexpr int64_t kFarthest = 1 << 29;
  const auto is_near = [](const WindowAxis& axis) {
    return axis.pad_begin + axis.input + axis.pad_end < kFarthest;
  };
  return takes_floats(node, facts) && sizes.axes == 2 && facts[node.inputs[0]].size() > 0 &&
         sizes.outputs > 0 && pixels() > 0 && std::ranges::all_of(sizes.geometry.axes, is_near);
}

bool Deformation::splits_quads() const {
  return sizes.offset_groups > 1 && sizes.offset_group_inputs() % kLanes != 0;
}

DeformMatrix Deformation::matrix() const {
  return {sizes.groups, sizes.group_inputs(), sizes.group_outputs()};
}

DeformMatrix Deformation::transposed_matrix() const {
  return {sizes.groups, sizes.group_outputs(), sizes.group_inputs()};
}

Call Deformation::start_call(std::string_view kernel, Lowering& lowering, StepWriter& step,
                             const DeformMatrix& weights) const {
  Call call(kernel);
  const Array x = step.read(node.inputs[0], lowering.with_quads(node.inputs[0], Layout::pixels(4)));
  call.bind("x", x, Call::Use::read_quads);
  pass_window(call, sizes.geometry, x);
  const Array offsets = step.read(node.inputs[2]);
  const ValueId mask = node.input(op.mask_input);
  bind_maps(call, "shifts", offsets);
  // Without a mask, the offsets stand in for it and are not read.
  bind_maps(call, "masks", mask != kNoValue ? step.read(mask) : offsets);
  call.pass("has_mask", mask != kNoValue);
  call.pass("pixels", pixels());
  call.pass("all_taps", taps());
  call.pass("inputs", sizes.inputs);
  call.pass("inputs_alike", sizes.offset_group_inputs());
  call.pass("group_lines", weights.group_lines);
  call.pass("group_columns", weights.group_columns);
  call.pass("columns", weights.groups * weights.group_columns);
  call.define("SPLIT", splits_quads());
  call.define("NARROW", weights.groups > 1 && weights.group_columns % kLanes != 0);
  return call;
}

void set_tile(Call& call, const DeformTile& tile) {
  constexpr int kStage = DeformTile::kStage;
  call.threads = tile.threads();
  call.shared_quads = kStage * (tile.all_rows() + 2) + 4 * kStage * tile.all_quads();
  call.define("ROWS", tile.rows);
  call.define("QUADS", tile.quads);
  call.define("SUMS", tile.rows * tile.quads);
  call.define("ACROSS", tile.across);
  call.define("DOWN", tile.down);
  call.define("STAGE", kStage);
  call.define("FETCHES", kStage * tile.all_rows() / tile.threads());
  call.define("COLUMN_FETCHES", 4 * kStage * tile.all_quads() / tile.threads());
}

void bind_maps(Call& call, const std::string& name, const Array& maps) {
  call.bind(name, maps, Call::Use::read_elements);
  call.pass(name + "_pitches", maps.strides);
}

std::vector<Family> deform_families() {
  return {{is_one_of<DeformConv>, takes_deform_conv, lower_deform_conv, true},
          deform_filter_gradient_family(),
          deform_data_gradients_family()};
}

}  // namespace lamina::gpu
