#include <fmt/format.h>

#include <algorithm>
#include <numeric>

#include "backends/gpu/lowerings/product.h"
#include "backends/gpu/tuner.h"
#include "ops/conv.h"

namespace lamina::gpu {
namespace {

/// A convolution's sizes. The channels are those of one group.
struct Convolution {
  Convolution(const Node& node, const Facts& facts)
      : op(*operator_as<Conv>(node)),
        geometry(op.geometry(ArgumentList(facts, node.inputs))),
        result(facts[node.outputs[0]].shape),
        inputs(facts[node.inputs[0]].shape[1] / op.groups),
        outputs(result[1] / op.groups) {}

  bool has_whole_quads() const {
    return op.groups == 1 || (inputs % kLanes == 0 && outputs % kLanes == 0);
  }

  bool has_single_channels() const { return inputs == 1 && outputs == 1; }

  /// Whether a line's windows overlap enough, and are short enough, to be held in registers.
  bool suits_depthwise_kernel() const {
    const WindowAxis& width = geometry.width();
    return has_single_channels() && !op.transposed && width.dilation == 1 && width.kernel <= 9 &&
           width.stride <= 2;
  }

  Packing packing() const {
    const int64_t taps = geometry.taps();
    return {.blocks = has_whole_quads() ? op.groups : 1,
            .block_outputs = has_whole_quads() ? outputs : result[1],
            .group_outputs = outputs,
            .taps = taps,
            .inputs = inputs,
            .padded_inputs = has_whole_quads() ? round_up(inputs, kLanes) : inputs,
            .group_pitch = inputs * outputs * taps,
            .output_pitch = op.transposed ? taps : inputs * taps,
            .input_pitch = op.transposed ? outputs * taps : taps};
  }

  std::string layer() const {
    const auto& [depth, height, width] = geometry.axes;
    return fmt::format("{} {}x({} to {}) {}x{}x{}/{}", op.transposed ? "ConvTranspose" : "Conv",
                       op.groups, inputs, outputs, depth.kernel, height.kernel, width.kernel,
                       width.stride);
  }

  const Conv& op;
  Geometry geometry;
  Shape result;
  int64_t inputs;
  int64_t outputs;
};

bool takes_convolution(const Node& node, const Facts& facts) {
  if (!takes_floats(node, facts) || facts[node.inputs[0]].size() == 0) {
    return false;
  }
  const Convolution conv(node, facts);
  const auto& [depth, height, width] = conv.geometry.axes;
  // Finding the first tap of a phase may pass each of the others.
  const int64_t taps = conv.geometry.taps() * (conv.op.transposed ? 2 : 1);
  return conv.has_whole_quads()
             ? is_short_enough(taps, conv.inputs)
             : are_few_trips({depth.kernel * height.kernel, width.kernel, conv.inputs});
}

std::string_view add_as_product(Lowering& lowering, StepWriter& step, const Convolution& conv,
                                Call& call) {
  Shape cells;
  Shape hop;
  Shape leap;
  Shape tap_step;
  int64_t phases = 1;
  for (const WindowAxis& axis : conv.geometry.axes) {
    const int64_t common = std::gcd(axis.stride, axis.dilation);
    const bool is_transposed = conv.op.transposed;
    cells.push_back(is_transposed ? divide_up(axis.output, axis.stride) : axis.output);
    hop.push_back(is_transposed ? 1 : axis.stride);
    leap.push_back(is_transposed ? -axis.dilation / common : axis.dilation);
    tap_step.push_back(is_transposed ? axis.stride / common : 1);
    phases *= is_transposed ? std::min(axis.stride, axis.output) : 1;
  }
  call.kernel = "product";
  call.define("WINDOW", 1);
  call.define("PACKED", 1);
  call.define("VOLUME", conv.result.size() == 5);
  call.define("PAD_MODE", static_cast<int>(conv.op.pad_mode));
  call.pass("cells", cells);
  call.pass("hop", hop);
  call.pass("leap", leap);
  call.pass("tap_step", tap_step);
  call.pass("phases", phases);
  call.pass("b_pitch", conv.packing().quads());
  call.pass("bias_start", conv.packing().bias_start());
  return add_product(lowering, step,
                     {.layer = conv.layer(),
                      .batches = conv.op.groups * phases,
                      .batch_rows = conv.result[0] * element_count(cells),
                      .columns = conv.outputs,
                      .taps = conv.geometry.taps() * (conv.op.transposed ? 2 : 1),
                      .depth = conv.inputs,
                      .usual_taps = divide_up(conv.geometry.taps(), phases)},
                     call);
}

std::string_view add_depthwise(Lowering& lowering, StepWriter& step, const Convolution& conv,
                               const Call& common) {
  const auto make_call = [&](std::string_view tile) {
    const auto& [depth, height, width] = conv.geometry.axes;
    const int64_t pixels = tile[0] - '0';
    const Shape stretches{depth.output, height.output, divide_up(width.output, pixels)};
    Call call = common;
    call.kernel = "depthwise";
    call.define("PIXELS", pixels);
    call.define("WIDTH", width.kernel);
    call.define("STRIDE", width.stride);
    call.define("SPAN", (pixels - 1) * width.stride + width.kernel);
    call.pass("stretches", stretches);
    call.pass("stretch_count", conv.result[0] * element_count(stretches));
    call.launch_for_quads(conv.result[0] * element_count(stretches));
    return call;
  };
  return add_tiled(lowering, step, {conv.layer(), {"4x4", "2x4", "8x4"}, make_call});
}

void lower_convolution(Lowering& lowering, const Node& node) {
  const Convolution conv(node, lowering.builder.facts());
  const Layout layout = Layout::pixels(conv.result.size());
  const bool by_quads = conv.has_whole_quads() || conv.has_single_channels();
  StepWriter step(lowering, node);
  const Array x = step.read(node.inputs[0], lowering.with_quads(node.inputs[0], layout));
  Call call("narrow_groups");
  call.walk(conv.result, layout.row_axes, layout.lane_axis);
  call.define("TRANSPOSED", conv.op.transposed);
  call.bind("a", x, by_quads ? Call::Use::read_quads : Call::Use::read_elements);
  call.bind("b", packed(lowering, node.inputs[1], node.input(2), conv.packing()),
            Call::Use::read_quads);
  const Tail tail = step.tail(node);
  call.emit(step.write(node.outputs[0], lowering.allocate(node.outputs[0], layout)), tail);
  pass_window(call, conv.geometry, x);
  const std::string_view name = conv.op.transposed ? "conv_transposed" : "conv";
  if (conv.has_whole_quads()) {
    step.finish(fmt::format("{}_{}", name, add_as_product(lowering, step, conv, call)));
  } else if (conv.suits_depthwise_kernel()) {
    step.finish(fmt::format("conv_depthwise_{}", add_depthwise(lowering, step, conv, call)));
  } else {
    call.define("BY_QUADS", by_quads);
    call.pass("outputs", conv.result[1]);
    call.pass("group_outputs", conv.outputs);
    call.pass("depth", conv.inputs);
    call.launch_for_quads();
    step.add(std::move(call));
    step.finish(fmt::format("{}_narrow_groups", name));
  }
}

}  // namespace

std::vector<Family> convolution_families() {
  return {{is_one_of<Conv>, takes_convolution, lower_convolution, true}};
}

}  // namespace lamina::gpu
