#include "onnx/upgrade.h"

#include <algorithm>
#include <array>
#include <limits>
#include <utility>

#include "base/elements.h"
#include "base/error.h"
#include "base/shape.h"
#include "onnx/expansion.h"
#include "onnx/gemm_rows.h"
#include "onnx/log_softmax.h"
#include "onnx/rewrite.h"
#include "onnx/tensors.h"
#include "ops/checks.h"

namespace lamina::onnx {
namespace {

using Integers = std::vector<int64_t>;

/// Removes the attribute and gives its value.
template <class T>
T take(Node& node, const std::string& name) {
  T value = node.attributes.get<T>(name);
  node.attributes.erase(name);
  return value;
}

template <class T>
T take(Node& node, const std::string& name, T otherwise) {
  return node.attributes.has(name) ? take<T>(node, name) : std::move(otherwise);
}

void list_to_input(Rewrite& edit, const std::string& name, std::size_t index) {
  edit.set_input(index, edit.integers(name, take<Integers>(edit.node, name)));
}

/// An empty list means the same as none.
void optional_list_to_input(Rewrite& edit, const std::string& name, std::size_t index) {
  if (const Integers list = take(edit.node, name, Integers()); !list.empty()) {
    edit.set_input(index, edit.integers(name, list));
  }
}

void axes(Rewrite& edit) {
  optional_list_to_input(edit, "axes", 1);
}

void unsqueeze(Rewrite& edit) {
  list_to_input(edit, "axes", 1);
}

void split(Rewrite& edit) {
  optional_list_to_input(edit, "split", 1);
}

void slice(Rewrite& edit) {
  list_to_input(edit, "starts", 1);
  list_to_input(edit, "ends", 2);
  optional_list_to_input(edit, "axes", 3);
}

void pad(Rewrite& edit) {
  list_to_input(edit, "pads", 1);
  if (const float value = take(edit.node, "value", 0.0F); value != 0) {
    edit.set_input(2, edit.scalar_like(edit.input(0), "value", value));
  }
}

void clip(Rewrite& edit) {
  for (const auto& [name, index] : {std::pair("min", 1), std::pair("max", 2)}) {
    if (edit.node.attributes.has(name)) {
      edit.set_input(index, edit.scalar_like(edit.input(0), name, take<float>(edit.node, name)));
    }
  }
}

void top_k(Rewrite& edit) {
  edit.set_input(1, edit.integers("k", {take<int64_t>(edit.node, "k")}));
}

void dft(Rewrite& edit) {
  const int64_t axis = take<int64_t>(edit.node, "axis", 1);
  edit.set_input(2, edit.constant("axis", make_tensor<int64_t>({}, {axis})));
}

void dropout_ratio(Rewrite& edit) {
  if (edit.node.attributes.has("ratio")) {
    const auto ratio = take<float>(edit.node, "ratio");
    edit.set_input(1, edit.constant("ratio", make_tensor<float>({}, {ratio})));
  }
}

/// The mask had the type of the data.
void dropout_mask(Rewrite& edit) {
  if (edit.node.outputs.size() == 2 && edit.is_used(edit.node.outputs[1])) {
    edit.after(1, "CastLike", edit.input(0));
  }
}

void softmax(Rewrite& edit) {
  Attributes& attributes = edit.node.attributes;
  attributes.set("axis", attributes.get<int64_t>("axis", 1));
  attributes.set("to_last_axis", int64_t{1});
}

void scatter(Rewrite& edit) {
  edit.node.type = "ScatterElements";
}

/// "bilinear" and "bicubic" lost their prefix.
void mode_names(Rewrite& edit) {
  const auto mode = edit.node.attributes.get<std::string>("mode", "");
  if (mode == "bilinear" || mode == "bicubic") {
    edit.node.attributes.set("mode", mode.substr(2));
  }
}

void roi_align(Rewrite& edit) {
  Attributes& attributes = edit.node.attributes;
  if (!attributes.has("coordinate_transformation_mode")) {
    attributes.set("coordinate_transformation_mode", "output_half_pixel");
  }
}

/// The coefficients were fixed, at other values than the defaults that they have now.
void hamming_window(Rewrite& edit) {
  edit.node.attributes.set("alpha", 25.0F / 46);
  edit.node.attributes.set("beta", 21.0F / 46);
}

void upsample_scales(Rewrite& edit) {
  const auto scales = take<std::vector<float>>(edit.node, "scales");
  edit.set_input(1, edit.constant("scales", make_tensor({std::ssize(scales)}, scales)));
}

void upsample(Rewrite& edit) {
  mode_names(edit);
  edit.node.type = "Resize";
  edit.node.inputs = {edit.input(0), kNoValue, edit.input(1)};
  edit.node.attributes.set("coordinate_transformation_mode", "asymmetric");
  edit.node.attributes.set("nearest_mode", "floor");
}

/// Opset 10 does not say how nearest rounds. ONNX Runtime rounds down along an axis that grows and
/// up along one that shrinks, so a node that may do both becomes two.
void resize_rounding(Rewrite& edit) {
  upsample(edit);
  Node& node = edit.node;
  if (node.attributes.get<std::string>("mode", "nearest") != "nearest") {
    return;
  }
  const ValueId scales = edit.input(2);
  Attributes shrinking = node.attributes;
  shrinking.set("nearest_mode", "ceil");
  if (const Tensor known = edit.graph().constant(scales)) {
    const std::vector<double> factors = to_doubles(known);
    if (std::ranges::all_of(factors, [](double factor) { return factor >= 1; })) {
      return;
    }
    if (std::ranges::all_of(factors, [](double factor) { return factor <= 1; })) {
      node.attributes = shrinking;
      return;
    }
  }
  const ValueId one = edit.constant("one", make_tensor<float>({}, {1}));
  const ValueId down = edit.before("Min", {scales, one});
  node.inputs[0] = edit.before("Resize", {node.inputs[0], kNoValue, down}, shrinking);
  node.inputs[2] = edit.before("Max", {scales, one});
}

/// Opset 11 required roi and scales, so exporters write empty ones, and kept doing so afterwards.
void resize_empty_inputs(Rewrite& edit) {
  for (std::size_t index = 1; index < edit.node.inputs.size(); ++index) {
    if (const Tensor known = edit.graph().constant(edit.node.inputs[index]);
        known && known.size() == 0) {
      edit.node.inputs[index] = kNoValue;
    }
  }
}

/// Runs the node on its data under another shape, and gives the result the shape that the data had.
void reshape_around(Rewrite& edit, const Integers& shape) {
  const ValueId data = edit.input(0);
  edit.node.inputs[0] = edit.before("Reshape", {data, edit.integers("shape", shape)});
  edit.after(0, "Reshape", edit.before("Shape", {data}));
}

/// With `spatial` off, each element of a sample has its own statistics, as if it were a channel.
void batch_normalization_spatial(Rewrite& edit) {
  if (take<int64_t>(edit.node, "spatial", 1) != 0) {
    return;
  }
  // MXNet wrote 0 beside statistics for whole channels.
  if (edit.graph().constant(edit.input(1)).shape().size() == 1) {
    return;
  }
  reshape_around(edit, {0, -1});
  const ValueId flat = edit.integers("flat", {-1});
  for (std::size_t index = 1; index <= 4; ++index) {
    edit.set_input(index, edit.before("Reshape", {edit.input(index), flat}));
  }
}

/// Asking for the statistics was the way to ask for training.
void batch_normalization_training(Rewrite& edit) {
  if (edit.node.outputs.size() > 1) {
    edit.node.attributes.set("training_mode", int64_t{1});
  }
}

/// Scale and bias were per group, which makes each group a channel of an instance normalisation.
void group_normalization(Rewrite& edit) {
  edit.node.type = "InstanceNormalization";
  reshape_around(edit, {0, take<int64_t>(edit.node, "num_groups"), -1});
}

/// Gives the second input trailing axes of size one, so that its first lies at that axis of the
/// data.
void align_at(Rewrite& edit, int64_t axis) {
  const ValueId operand = edit.input(1);
  const ValueId shape =
      edit.from_shapes("aligned", {edit.input(0), operand}, [axis](const Arguments& inputs) {
        const int64_t rank = inputs[0].rank();
        Shape sizes = inputs[1].shape;
        sizes.resize(std::max(std::ssize(sizes), axis < 0 ? -axis : rank - axis), 1);
        return to_list(sizes);
      });
  edit.node.inputs[1] = edit.reshape(operand, shape);
}

/// Without an axis, the old broadcasting is a case of NumPy's.
void broadcast_axis(Rewrite& edit) {
  if (take<int64_t>(edit.node, "broadcast", 0) != 0 && edit.node.attributes.has("axis")) {
    align_at(edit, within("axis", take<int64_t>(edit.node, "axis"), -kMaxRank, kMaxRank));
  }
}

/// A list of slopes had one for each channel.
void channel_slopes(Rewrite& edit) {
  align_at(edit, 1);
}

/// Exporters left `is_test` out of models for inference, whatever its default.
void batch_normalization_mode(Rewrite& edit) {
  if (take<int64_t>(edit.node, "is_test", 1) == 0) {
    edit.node.attributes.set("training_mode", int64_t{1});
  }
}

void dropout_mode(Rewrite& edit) {
  if (take<int64_t>(edit.node, "is_test", 1) == 0) {
    edit.set_input(2, edit.constant("training_mode", counting(DType::boolean, {}, 1)));
  }
}

/// A negative index matched no class, where it now counts from the last.
void one_hot_negatives(Rewrite& edit) {
  const auto number = [&](int64_t value) {
    return edit.constant("index", counting(DType::int64, {}, value));
  };
  const ValueId indices =
      edit.before("Cast", {edit.input(0)}, {{"to", static_cast<int64_t>(DType::int64)}});
  const ValueId negative = edit.before("Less", {indices, number(0)});
  edit.set_input(0, edit.before("Where", {negative, number(kMaxElements), indices}));
}

void concat_axis(Rewrite& edit) {
  edit.node.attributes.set("axis", edit.node.attributes.get<int64_t>("axis", 1));
}

void reshape_attribute(Rewrite& edit) {
  list_to_input(edit, "shape", 1);
}

/// Every state and scanned tensor had a batch axis first: that is a Scan over it, around the new
/// one.
void scan_batch(Rewrite& edit) {
  Node& node = edit.node;
  if (node.input(0) != kNoValue) {
    edit.refuse("sequence_lens");
    return;
  }
  const int64_t captures = node.attributes.get<int64_t>("captures");
  if (node.inputs.size() < 2) {
    throw InvalidModel("it has nothing to scan");
  }
  node.inputs.erase(node.inputs.begin());
  if (node.attributes.has("directions")) {
    node.attributes.set("scan_input_directions", take<Integers>(node, "directions"));
  }
  Graph entry;
  Node inner = node;
  inner.conditions.clear();
  for (std::vector<ValueId>* ids : {&inner.inputs, &inner.outputs}) {
    for (ValueId& id : *ids) {
      id = entry.add_value(id == kNoValue ? node.name : edit.graph().name(id));
    }
  }
  entry.inputs = inner.inputs;
  entry.outputs = inner.outputs;
  entry.nodes.push_back(std::move(inner));
  node.attributes = {{"body", std::make_shared<const Graph>(std::move(entry))},
                     {"captures", captures},
                     {"num_scan_inputs", std::ssize(node.inputs) - captures}};
}

void refuse_foreign_types(Rewrite& edit) {
  for (const auto& [name, attribute] : edit.node.attributes.all()) {
    const auto* type = std::get_if<int64_t>(&attribute);
    if (type != nullptr && names_a_type(name) && *type > 0 && to_dtype(*type) == DType::undefined) {
      edit.refuse("the element type " + type_name(*type));
      return;
    }
  }
}

struct Upgrade {
  std::string_view type;
  /// It applies to the opsets before this one.
  int64_t until;
  void (*apply)(Rewrite&);
};

constexpr int64_t kAlways = std::numeric_limits<int64_t>::max();

/// The rows of one operator are applied in order.
constexpr auto kUpgrades = std::to_array<Upgrade>({
    {"Add", 7, broadcast_axis},
    {"And", 7, broadcast_axis},
    {"BatchNormalization", 7, batch_normalization_mode},
    {"BatchNormalization", 9, batch_normalization_spatial},
    {"BatchNormalization", 14, batch_normalization_training},
    {"Clip", 11, clip},
    {"Concat", 4, concat_axis},
    {"DFT", 20, dft},
    {"Div", 7, broadcast_axis},
    {"Dropout", 7, dropout_mode},
    {"Dropout", 10, dropout_mask},
    {"Dropout", 12, dropout_ratio},
    {"Equal", 7, broadcast_axis},
    {"Greater", 7, broadcast_axis},
    {"Gemm", kAlways, gather_gemm_rows},
    {"GridSample", 20, mode_names},
    {"GroupNormalization", 21, group_normalization},
    {"HammingWindow", 29, hamming_window},
    {"Hardmax", 13, softmax},
    {"Less", 7, broadcast_axis},
    {"LogSoftmax", 13, softmax},
    {"Mul", 7, broadcast_axis},
    {"OneHot", 11, one_hot_negatives},
    {"Or", 7, broadcast_axis},
    {"Pad", 11, pad},
    {"Pow", 7, broadcast_axis},
    {"PRelu", 7, channel_slopes},
    {"ReduceL1", 18, axes},
    {"ReduceL2", 18, axes},
    {"ReduceLogSum", 18, axes},
    {"ReduceLogSumExp", 18, axes},
    {"ReduceMax", 18, axes},
    {"ReduceMean", 18, axes},
    {"ReduceMin", 18, axes},
    {"ReduceProd", 18, axes},
    {"ReduceSum", 13, axes},
    {"ReduceSumSquare", 18, axes},
    {"Reshape", 5, reshape_attribute},
    {"Resize", 11, resize_rounding},
    {"Resize", kAlways, resize_empty_inputs},
    {"RoiAlign", 16, roi_align},
    {"Scan", 9, scan_batch},
    {"Scatter", kAlways, scatter},
    {"Slice", 10, slice},
    {"Softmax", 13, softmax},
    {"Split", 13, split},
    {"Squeeze", 13, axes},
    {"Sub", 7, broadcast_axis},
    {"TopK", 10, top_k},
    {"Unsqueeze", 13, unsqueeze},
    {"Upsample", 9, upsample_scales},
    {"Upsample", kAlways, upsample},
    {"Xor", 7, broadcast_axis},
});

/// The operators that once had a meaning for which there is no upgrade, and the opset that ended
/// it.
constexpr auto kOldestOpsets = std::to_array<std::pair<std::string_view, int64_t>>({
    {"Cast", 6},
    {"GRU", 3},
    {"GlobalLpPool", 2},
    {"LpPool", 2},
    {"Pad", 2},

    {"Selu", 6},
    {"Split", 2},
    {"Tile", 6},
    {"Upsample", 7},
});

}  // namespace

void check_opset(const Node& node, int64_t opset) {
  if (opset > kNewestOpset) {
    fail<Unsupported>(
        "{} is of opset {}, and the newest that Lamina knows is {}; export the model for that "
        "opset or an earlier one",
        node.label(), opset, kNewestOpset);
  }
  for (const auto& [type, oldest] : kOldestOpsets) {
    if (opset < oldest && type == node.type) {
      fail<Unsupported>(
          "{} is of opset {}, and Lamina reads that operator from opset {} on; convert the model "
          "with onnx.version_converter",
          node.label(), opset, oldest);
    }
  }
}

void upgrade(Draft& draft) {
  Rewrite edit(draft);
  std::vector<Node> nodes = std::exchange(draft.graph.nodes, {});
  for (std::size_t index = 0; index < nodes.size(); ++index) {
    const std::string type = nodes[index].type;
    edit.start(std::move(nodes[index]));
    try {
      for (const Upgrade& row : kUpgrades) {
        if (draft.opsets[index] < row.until && row.type == type) {
          row.apply(edit);
        }
      }
      expand(edit);
      if (type.find('.') == std::string::npos) {
        refuse_foreign_types(edit);
      }
    } catch (const Error&) {
      rethrow_with_context(fmt::format("{} \"{}\"", type, edit.node.name));
    }
    edit.finish();
  }
  restore_log_softmax(draft.graph);
}

}  // namespace lamina::onnx
