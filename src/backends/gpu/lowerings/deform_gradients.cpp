// The gradients of deformable convolution. Their tiles are never tuned, so that their bits depend
// on nothing but the inputs and the device.

#include <algorithm>
#include <bit>

#include "backends/gpu/lowerings/deform.h"

namespace lamina::gpu {
namespace {

ValueId wanted_gradient(const Node& node, std::size_t index) {
  return index < node.outputs.size() ? node.outputs[index] : kNoValue;
}

/// How the filter gradient is cut up. See deform_filter.kernel.
struct FilterShares {
  FilterShares(const Deformation& layer, const DeformTile& tile)
      : row_tiles(divide_up(layer.sizes.outputs, tile.all_rows())),
        column_tiles(divide_up(layer.matrix().most_line_quads(tile.all_rows()), tile.all_quads())),
        tiles(layer.taps() * row_tiles * column_tiles),
        line_quads(column_tiles * tile.all_quads()),
        share_quads(layer.taps() * layer.sizes.outputs * line_quads) {
    // Enough groups to fill a large GPU, with sums short enough to be accurate and to end soon.
    constexpr int64_t kEnoughGroups = 1024;
    const int64_t even = divide_up(layer.pixels(), divide_up(kEnoughGroups, tiles));
    pixels = std::clamp<int64_t>(round_up(even, kLanes * DeformTile::kStage), 256, 16384);
    count = divide_up(layer.pixels(), pixels);
    elements = count * (share_quads + DeformTile::kStage * layer.sizes.outputs) * kLanes;
  }

  int64_t row_tiles;
  int64_t column_tiles;
  int64_t tiles;
  int64_t line_quads;
  int64_t share_quads;
  /// In each share.
  int64_t pixels = 0;
  int64_t count = 0;
  /// Of all their sums.
  int64_t elements = 0;
};

bool takes_filter_gradient(const Node& node, const Facts& facts) {
  const Deformation layer(node, facts);
  const auto fits = [&](const DeformTile& tile) {
    const FilterShares shares(layer, tile);
    return shares.count * DeformTile::kStage <= kMostTrips && shares.elements <= Gpu::kMostElements;
  };
  return layer.is_within_reach(facts) && fits(kSquareDeformTile) && fits(kTallDeformTile);
}

void lower_filter_gradient(Lowering& lowering, const Node& node) {
  const Deformation layer(node, lowering.builder.facts());
  const DeformSizes& sizes = layer.sizes;
  const bool is_tall = sizes.group_outputs() >= 128 && has_fast_shared_memory(lowering.gpu);
  const DeformTile& tile = is_tall ? kTallDeformTile : kSquareDeformTile;
  const FilterShares shares(layer, tile);
  const Array sums = lowering.temporary(DType::float32, shares.elements, "the filter's sums");
  const int64_t bias_start = shares.count * shares.share_quads;

  StepWriter step(lowering, node);
  Call call = layer.start_call("deform_filter", lowering, step, layer.matrix());
  set_tile(call, tile);
  bind_maps(call, "dy", step.read(node.inputs[1]));
  call.bind("y", sums, Call::Use::write);
  call.pass("row_tiles", shares.row_tiles);
  call.pass("column_tiles", shares.column_tiles);
  call.pass("shares", shares.count);
  call.pass("share_pixels", shares.pixels);
  call.pass("bias_start", bias_start);
  call.groups = shares.count * shares.tiles;
  step.add(std::move(call));

  for (const bool is_bias : {false, true}) {
    const ValueId id = wanted_gradient(node, is_bias ? 1 : 0);
    if (id == kNoValue) {
      continue;
    }
    Call join("deform_filter_join");
    join.bind("x", sums.advanced(is_bias ? bias_start * kLanes : 0), Call::Use::read_elements);
    join.bind("y", step.write(id, lowering.allocate_dense(id)), Call::Use::write);
    join.pass("is_bias", is_bias);
    join.pass("elements", lowering.fact(id).size());
    join.pass("all_taps", layer.taps());
    join.pass("outputs", sizes.outputs);
    join.pass("group_inputs", sizes.group_inputs());
    join.pass("group_outputs", sizes.group_outputs());
    join.pass("tile_rows", tile.all_rows());
    join.pass("line_floats", shares.line_quads * kLanes);
    join.pass("shares", shares.count * (is_bias ? DeformTile::kStage : 1));
    join.pass("share_floats", (is_bias ? sizes.outputs : shares.share_quads) * kLanes);
    join.launch(divide_up(lowering.fact(id).size(), kLanes));
    step.add(std::move(join));
  }
  step.finish("deform_conv_filter_gradient");
}

/// Those of the input's gradient in fixed point. See deform_fixed.kernel.
int64_t fixed_point_words(const DeformSizes& sizes) {
  return 2 * sizes.batch * sizes.geometry.input_pixels() * round_up(sizes.inputs, kLanes);
}

bool takes_data_gradients(const Node& node, const Facts& facts) {
  const Deformation layer(node, facts);
  if (!layer.is_within_reach(facts)) {
    return false;
  }
  const DeformTile& tile = kSquareDeformTile;
  const int64_t tile_columns = kLanes * tile.all_quads();
  const int64_t stages =
      divide_up(layer.transposed_matrix().most_line_quads(tile_columns), DeformTile::kStage);
  // Each sum goes to four corners, and a thread adds up a row of the tile.
  const int64_t pass_trips = 6 * tile.rows * tile.quads + tile.all_quads() + 4;
  const int64_t trips = stages + 2 + (layer.splits_quads() ? kLanes : 1) * pass_trips;
  return divide_up(layer.sizes.inputs, tile_columns) * trips <= kMostTrips &&
         fixed_point_words(layer.sizes) <= Gpu::kMostElements;
}

class DataGradientsWriter {
 public:
  DataGradientsWriter(Lowering& lowering, const Node& node)
      : lowering_(lowering), layer_(node, lowering.builder.facts()), step_(lowering, node) {}

  void write() {
    const Node& node = layer_.node;
    const DeformSizes& sizes = layer_.sizes;
    const DeformMatrix matrix = layer_.transposed_matrix();
    const Packing packing =
        matrix.packing(layer_.taps(), sizes.group_inputs() * layer_.taps(), layer_.taps());
    const Array weights = packed(lowering_, node.inputs[1], kNoValue, packing);
    const Array gradient = step_.read(node.inputs[3]);
    Call call = layer_.start_call("deform_data", lowering_, step_, matrix);

    const ValueId input_gradient = wanted_gradient(node, 0);
    const bool wants_input = input_gradient != kNoValue;
    const Array sums = zeros(DType::uint32, wants_input ? fixed_point_words(sizes) : 1);
    largest_ = zeros(DType::uint32, 3);
    if (wants_input) {
      Array all_weights = weights;
      all_weights.strides = {1};
      find_largest(0, sizes.output_shape(), gradient);
      find_largest(1, {packing.bias_start() * kLanes}, all_weights);
      if (node.input(4) != kNoValue) {
        find_largest(2, sizes.mask_shape(), lowering_.array(node.inputs[4]));
      }
    }

    const DeformTile& tile = kSquareDeformTile;
    set_tile(call, tile);
    call.shared_quads = std::max(call.shared_quads, tile.all_rows() * tile.all_quads());
    call.bind("b", weights, Call::Use::read_quads);
    bind_maps(call, "dy", gradient);
    bind_scale(call);
    call.bind("dx", sums, Call::Use::update);
    call.bind("dshifts", result_from_zero(1), Call::Use::update);
    call.bind("dmasks", result_from_zero(2), Call::Use::update);
    call.pass("wants_input", wants_input);
    call.pass("wants_offsets", wanted_gradient(node, 1) != kNoValue);
    call.pass("wants_mask", wanted_gradient(node, 2) != kNoValue);
    call.pass("quads", packing.quads());
    call.pass("outputs", sizes.outputs);
    call.pass("planes", sizes.offset_groups * layer_.taps());
    call.groups = divide_up(layer_.pixels(), tile.all_rows()) * layer_.taps();
    step_.add(std::move(call));
    if (wants_input) {
      convert(sums, input_gradient);
    }
    step_.finish("deform_conv_data_gradients");
  }

 private:
  Array zeros(DType stored, int64_t elements) {
    Array array = lowering_.temporary(stored, elements, "a gradient's sums");
    step_.add(words_call(nullptr, array, lowering_.builder.buffer(array.address).bytes));
    return array;
  }

  /// Dense and float32 at any precision, since threads add to single elements.
  Array result_from_zero(std::size_t index) {
    const ValueId id = wanted_gradient(layer_.node, index);
    if (id == kNoValue) {
      return zeros(DType::float32, 1);
    }
    Array array = zeros(DType::float32, lowering_.fact(id).size());
    array.strides = dense_strides(lowering_.fact(id).shape);
    lowering_.builder.place(id, {array.address, array.strides});
    return step_.write(id, array);
  }

  void find_largest(int slot, const Shape& shape, const Array& values) {
    const Layout layout = Layout::like(shape, values.strides);
    Call call("deform_largest");
    call.walk(shape, layout.row_axes, layout.lane_axis);
    call.bind_and_follow("x", values, Call::Use::read_elements);
    call.bind("largest", largest_, Call::Use::update);
    call.pass("slot", slot);
    call.shared_quads = call.threads;
    call.launch_for_quads();
    step_.add(std::move(call));
  }

  void bind_scale(Call& call) const {
    // All the taps of an image may fall on one pixel, and each is a sum over a group's outputs.
    const DeformSizes& sizes = layer_.sizes;
    const auto terms = static_cast<std::uint64_t>(sizes.geometry.output_pixels() * layer_.taps() *
                                                  sizes.group_outputs());
    call.bind("largest", largest_, Call::Use::read_elements);
    call.pass("spare_bits", 62 - static_cast<int64_t>(std::bit_width(terms)));
  }

  void convert(const Array& sums, ValueId id) {
    const Layout layout = Layout::pixels(4);
    Call call("deform_input_gradient");
    call.walk(lowering_.fact(id).shape, layout.row_axes, layout.lane_axis);
    call.bind("dx", sums, Call::Use::read_elements);
    bind_scale(call);
    call.pass("has_mask", layer_.node.input(4) != kNoValue);
    call.pass("quads", divide_up(layer_.sizes.inputs, kLanes));
    call.emit(step_.write(id, lowering_.allocate(id, layout)), {});
    call.launch_for_quads();
    step_.add(std::move(call));
  }

  Lowering& lowering_;
  Deformation layer_;
  StepWriter step_;
  Array largest_;
};

void lower_data_gradients(Lowering& lowering, const Node& node) {
  DataGradientsWriter(lowering, node).write();
}

}  // namespace

Family deform_filter_gradient_family() {
  return {is_one_of<DeformConvFilterGradient>, takes_filter_gradient, lower_filter_gradient};
}

Family deform_data_gradients_family() {
  return {is_one_of<DeformConvDataGradients>, takes_data_gradients, lower_data_gradients};
}

}  // namespace lamina::gpu
