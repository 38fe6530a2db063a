#include <algorithm>
#include <cmath>

#include "base/elements.h"
#include "ops/matmul.h"
#include "ops/movement.h"
#include "ops/quantized.h"
#include "ops/quantized_product.h"
#include "ops/registry.h"
#include "passes/quantized.h"

namespace lamina {
namespace {

class ProductJoiner {
 public:
  using Product = QuantizedProduct;

  /// A fact of undefined type stands for a value of which nothing is known.
  ProductJoiner(Graph& graph, const PassContext& context)
      : graph_(graph), facts_(context.facts), owns_(context.owns), uses_(graph) {}

  void run() {
    for (int index = 0; index < std::ssize(graph_.nodes); ++index) {
      const Node& node = graph_.nodes[index];
      const auto* product = operator_as<Product>(node);
      if (product != nullptr && product->result == DType::int32) {
        join_scales(index);
      } else if (is_real_product(node) && owns_(node)) {
        join_operands(index);
      }
    }
    erase_bypassed_nodes(graph_, bypasses_);
  }

 private:
  static bool is_real_product(const Node& node) {
    if (const auto* gemm = operator_as<Gemm>(node)) {
      return gemm->alpha == 1 && gemm->beta == 1 && !gemm->transpose_a;
    }
    const auto* conv = operator_as<Conv>(node);
    return conv != nullptr ? !conv->transposed : operator_as<MatMul>(node) != nullptr;
  }

  const Node* writer(ValueId id) const {
    const int index = id == kNoValue ? Uses::kNone : uses_.writer(id);
    return index == Uses::kNone ? nullptr : &graph_.nodes[index];
  }

  bool is_single(ValueId id) const {
    return facts_[id].dtype != DType::undefined && facts_[id].size() == 1 && facts_[id].rank() <= 1;
  }

  /// The DequantizeLinear that gives the value in float32, if its scale is not blocked.
  const Node* dequantizer(ValueId id) const {
    const Node* node = writer(id);
    const auto* op = node != nullptr ? operator_as<DequantizeLinear>(*node) : nullptr;
    if (op == nullptr || op->block_size != 0 ||
        (op->output_dtype != DType::undefined && op->output_dtype != DType::float32)) {
      return nullptr;
    }
    const Fact& scale = facts_[node->inputs[1]];
    const ValueId zero = node->input(2);
    const bool zero_fits = zero == kNoValue || (is_single(zero) && scale.size() == 1) ||
                           (facts_[zero].rank() == 1 && facts_[zero].shape == scale.shape);
    return scale.dtype == DType::float32 && scale.rank() <= 1 && zero_fits ? node : nullptr;
  }

  /// The type of what a DequantizeLinear reads, if that is known.
  DType integer_type(const Node& node) const {
    const ValueId data = node.inputs[0];
    const Node* source = writer(data);
    if (facts_[data].dtype != DType::undefined) {
      return facts_[data].dtype;
    }
    if (node.input(2) != kNoValue) {
      return facts_[node.inputs[2]].dtype;
    }
    if (source == nullptr) {
      return graph_.values[data].info.dtype;
    }
    const auto* op = operator_as<QuantizeLinear>(*source);
    if (op == nullptr) {
      return DType::undefined;
    }
    if (source->input(2) != kNoValue) {
      return facts_[source->inputs[2]].dtype;
    }
    return op->output_dtype != DType::undefined ? op->output_dtype : DType::uint8;
  }

  /// Whether a DequantizeLinear of known data has one scale, or one for each along the axis.
  bool scales_along(const Node& node, int64_t axis) const {
    const Fact& data = facts_[node.inputs[0]];
    const int64_t own = operator_as<DequantizeLinear>(node)->axis;
    return is_single(node.inputs[1]) ||
           (axis >= 0 && axis < data.rank() && (own == axis || own == axis - data.rank()) &&
            facts_[node.inputs[1]].size() == data.shape[axis]);
  }

  /// Whether the bias is in units of the sums, and too small to make them wrap.
  bool adds_to_sums(const Node& bias, const Node& x, const Node& w, int64_t depth) const {
    const Tensor values = graph_.constant(bias.inputs[0]);
    const Tensor scales = graph_.constant(bias.inputs[1]);
    const Tensor zeros = graph_.constant(bias.input(2));
    const Tensor x_scale = graph_.constant(x.inputs[1]);
    const Tensor w_scales = graph_.constant(w.inputs[1]);
    if (values.dtype() != DType::int32 || !scales || !x_scale || !w_scales ||
        !scales_along(bias, 0) || (bias.input(2) != kNoValue && zeros.dtype() != DType::int32)) {
      return false;
    }
    const int64_t room = (Product::kSafeDepth - depth) * 255 * 255;
    for (int64_t i = 0; i < values.size(); ++i) {
      const float unit = *x_scale.data<float>() * w_scales.data<float>()[i % w_scales.size()];
      const bool same_unit =
          std::abs(scales.data<float>()[i % scales.size()] - unit) <= std::abs(unit) * 1e-6F;
      if (!same_unit || std::abs(int64_t{values.data<int32_t>()[i]}) > room ||
          (zeros && zeros.data<int32_t>()[i % zeros.size()] != 0)) {
        return false;
      }
    }
    return true;
  }

  void join_operands(int index) {
    Node& node = graph_.nodes[index];
    // Exporters of trained networks transpose the weight of a linear layer after dequantising it.
    const Node* between = writer(node.inputs[1]);
    const bool transposes = between != nullptr && between->type == "Transpose" &&
                            between->attributes.get<Shape>("perm", {1, 0}) == Shape{1, 0};
    const Node* x = dequantizer(node.inputs[0]);
    const Node* w = dequantizer(transposes ? between->inputs[0] : node.inputs[1]);
    if (x == nullptr || w == nullptr || !is_byte(integer_type(*x)) || !is_single(x->inputs[1])) {
      return;
    }
    Fact weight = facts_[w->inputs[0]];
    auto op = std::make_shared<Product>(node.op);
    if (!is_byte(weight.dtype) || weight.rank() == 0 || weight.size() == 0 ||
        (transposes && (weight.rank() != 2 || !graph_.constant(w->inputs[0])))) {
      return;
    }
    if (transposes) {
      std::ranges::reverse(weight.shape);
    }
    const int64_t axis = op->column_axis(weight.rank());
    const Node* bias = dequantizer(node.input(2));
    const Shape one_each{op->columns(weight)};
    const auto has_one_each = [&](ValueId id) { return facts_[id].shape == one_each; };
    const bool bias_is_vector = node.input(2) != kNoValue &&
                                has_one_each(bias != nullptr ? bias->inputs[0] : node.inputs[2]);
    if (!scales_along(*w, transposes ? 1 - axis : axis) ||
        op->depth(weight) > Product::kSafeDepth ||
        (op->conv() == nullptr && node.input(2) != kNoValue && !bias_is_vector)) {
      return;
    }
    const auto bypass = [&](const Node* source) {
      bypasses_.push_back({index, static_cast<int>(source - graph_.nodes.data())});
    };
    std::vector<ValueId> inputs = {x->inputs[0], w->inputs[0], x->input(2),  w->input(2),
                                   x->inputs[1], w->inputs[1], node.input(2)};
    if (transposes) {
      inputs[Product::w] =
          graph_.add_value(node.name + ".weight", permuted(weight.value, Shape{1, 0}));
      bypass(between);
    }
    if (bias != nullptr && bias_is_vector && adds_to_sums(*bias, *x, *w, op->depth(weight))) {
      inputs[Product::bias] = bias->inputs[0];
      bypass(bias);
    }
    bypass(x);
    bypass(w);
    node.type = "Quantized" + node.type;
    node.inputs = std::move(inputs);
    node.op = std::move(op);
  }

  /// The node of that type that alone reads the result of another, and gives floats of its shape.
  Node* follower(const Node& node, std::string_view type) {
    const int index = uses_.sole_reader(node.outputs[0]);
    if (index == Uses::kNone) {
      return nullptr;
    }
    Node& next = graph_.nodes[index];
    const bool fits = next.op && next.type == type &&
                      facts_[next.outputs[0]].dtype == DType::float32 &&
                      facts_[next.outputs[0]].shape == facts_[node.outputs[0]].shape;
    return fits ? &next : nullptr;
  }

  /// Takes the scales from the Mul of two that dynamic quantisation makes, or else from `factor`.
  bool take_scales(Node& product, ValueId factor, int place) {
    const Product& op = *operator_as<Product>(product);
    const Fact& weight = facts_[product.inputs[Product::w]];
    const auto scales_columns = [&](ValueId id) {
      return is_single(id) || (op.conv() == nullptr && weight.rank() > 1 &&
                               facts_[id].shape == Shape{op.columns(weight)});
    };
    const Node* scales = writer(factor);
    if (scales != nullptr && scales->op && scales->type == "Mul") {
      for (const int side : {0, 1}) {
        if (is_single(scales->inputs[side]) && scales_columns(scales->inputs[1 - side])) {
          product.inputs[Product::x_scale] = scales->inputs[side];
          product.inputs[Product::w_scale] = scales->inputs[1 - side];
          bypasses_.push_back({place, uses_.writer(factor)});
          return true;
        }
      }
    }
    product.inputs[Product::w_scale] = scales_columns(factor) ? factor : kNoValue;
    return scales_columns(factor);
  }

  void join_scales(int index) {
    Node& node = graph_.nodes[index];
    Node* last = follower(node, "Cast");
    if (last == nullptr || !owns_(node)) {
      return;
    }
    Node joined = node;
    auto op = std::make_shared<Product>(*operator_as<Product>(node));
    op->result = DType::float32;
    joined.op = std::move(op);
    joined.inputs.resize(Product::bias, kNoValue);
    if (Node* scaled = follower(*last, "Mul")) {
      const ValueId factor = scaled->inputs[scaled->inputs[0] == last->outputs[0] ? 1 : 0];
      if (factor != last->outputs[0] &&
          take_scales(joined, factor, uses_.sole_reader(last->outputs[0]))) {
        absorb(joined, *last);
        last = scaled;
      }
    }
    joined.outputs = last->outputs;
    absorb(joined, node);
    absorb(joined, *last);
    *last = std::move(joined);
  }

  Graph& graph_;
  const Facts& facts_;
  FunctionRef<bool(const Node&)> owns_;
  const Uses uses_;
  std::vector<Bypass> bypasses_;
};

}  // namespace

void erase_bypassed_nodes(Graph& graph, std::span<const Bypass> bypasses) {
  std::vector<int> readers(graph.values.size());
  const auto count = [&](const std::vector<ValueId>& values, int change) {
    for (const ValueId id : values) {
      readers[id] += change;
    }
  };
  count(graph.outputs, 1);
  for (const Node& node : graph.nodes) {
    count(node.reads(), node.op ? 1 : 0);
  }
  for (const auto [reader, index] : bypasses) {
    Node& source = graph.nodes[index];
    if (source.op && readers[source.outputs[0]] == 0) {
      count(source.reads(), -1);
      absorb(graph.nodes[reader], source);
    }
  }
  erase_absorbed_nodes(graph);
}

void join_quantized(Graph& graph) {
  Facts facts = constant_facts(graph);
  for (const Node& node : graph.nodes) {
    for (size_t index = 1; index < node.outputs.size(); ++index) {
      if (operator_as<DynamicQuantizeLinear>(node) != nullptr && node.outputs[index] != kNoValue) {
        facts[node.outputs[index]].dtype = index == 1 ? DType::float32 : DType::uint8;
      }
    }
  }
  join_quantized_products(graph, {facts, [](const Node&) { return true; }});
}

void join_quantized_products(Graph& graph, const PassContext& context) {
  ProductJoiner(graph, context).run();
}

}  // namespace lamina
