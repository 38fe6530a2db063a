#include "backends/int16/lowering/lowering.h"

#include <fmt/format.h>

#include <numeric>

#include "backends/int16/edges.h"
#include "backends/int16/lowering/forms.h"
#include "backends/int16/lowering/normal_form.h"
#include "backends/int16/lowering/sums.h"
#include "base/elements.h"
#include "ops/conv.h"
#include "ops/matmul.h"
#include "ops/pool.h"
#include "ops/registry.h"
#include "ops/view.h"
#include "passes/passes.h"

namespace lamina::int16 {
namespace {

Tensor scaled(const Tensor& tensor, double factor) {
  std::vector<double> values = tensor ? to_doubles(tensor) : std::vector<double>{1};
  std::ranges::for_each(values, [&](double& value) { value *= factor; });
  return make_tensor(tensor.shape(), values);
}

class Lowering {
 public:
  Lowering(Graph& graph, const Facts& facts, const Settings& settings, Store& store, bool fuse)
      : uses_(graph),
        rewriter_(graph, facts),
        forms_(rewriter_, settings, store, fuse),
        fuse_(fuse),
        is_channels_last_(graph.values.size()) {}

  void run() {
    std::vector<const Node*> state_writers;
    for (const Node& node : rewriter_.old_nodes()) {
      if (node.attributes.has(kStateAttribute) && is_real(node.inputs[0])) {
        state_writers.push_back(&node);
      } else {
        lower(node);
      }
    }
    for (const ValueId id : rewriter_.graph().outputs) {
      forms_.need_real(id);
    }
    std::vector<ValueId> states;
    states.reserve(state_writers.size());
    for (const Node* node : state_writers) {
      states.push_back(forms_.narrow_at(node->inputs[0], forms_.scaling().state_scale(*node)));
    }
    for (size_t index = 0; index < states.size(); ++index) {
      write_state(*state_writers[index], states[index]);
    }
  }

 private:
  bool is_real(ValueId id) const { return rewriter_.dtype(id) == DType::float32; }

  const Node* writer_of(ValueId id) const {
    return uses_.writer(id) == Uses::kNone ? nullptr : &rewriter_.old_nodes()[uses_.writer(id)];
  }

  /// The operation that gives the value, if only one node reads it and may change it.
  Linear* private_linear(ValueId id) {
    return fuse_ && uses_.sole_reader(id) != Uses::kNone ? forms_.waiting(id) : nullptr;
  }

  void lower(const Node& node) {
    rewriter_.start(node);
    const Role role = role_of(node, rewriter_);
    switch (role) {
      case Role::real:
        return keep_real(node);
      case Role::view:
        return forms_.define_view(node);
      case Role::operands:
        return;
      case Role::raw_port:
        return lower_port(node);
      case Role::affine:
        return lower_affine(node);
      case Role::convolution:
        lower_convolution(node);
        break;
      case Role::max_pool:
      case Role::average_pool:
        lower_pool(node, role == Role::max_pool);
        break;
      case Role::concat:
        lower_concat(node);
        break;
      case Role::arithmetic:
        lower_arithmetic(node);
        break;
      case Role::activation:
        lower_activation(node);
        break;
    }
    is_channels_last_[node.outputs[0]] =
        role == Role::convolution || role == Role::max_pool || role == Role::average_pool ||
        std::ranges::any_of(node.inputs, [&](ValueId id) { return is_channels_last_[id]; });
  }

  void keep_real(const Node& node) {
    for (const ValueId id : node.reads()) {
      forms_.need_real(id);
    }
    rewriter_.add(node);
  }

  Linear start_linear(const Node& node, Layer::Kind kind, std::vector<ValueId> inputs) const {
    Linear linear{.inputs = std::move(inputs), .name = node.name, .origins = node.origins};
    linear.layer.kind = kind;
    linear.layer.shape = rewriter_.shape(node.outputs[0]);
    linear.measured = node.outputs[0];
    if (kind != Layer::Kind::diagonal) {
      const Shape& shape = linear.layer.shape;
      linear.channels.assign(kind == Layer::Kind::affine ? 1 : shape.size() - 1, 1);
      linear.form.outputs = linear.channels[0] = shape[shape.size() - linear.channels.size()];
      linear.gain.resize(linear.form.outputs, 1);
      linear.bias.resize(linear.form.outputs, 0);
    }
    return linear;
  }

  /// The convolution's result that the value is, with each item of its batch in one row. `origins`
  /// gets those of the views between them.
  ValueId flattened_source(ValueId id, std::vector<int>& origins) const {
    const Shape flat = rewriter_.shape(id);
    std::vector<int> passed;
    for (const Node* view = writer_of(id);
         view != nullptr && role_of(*view, rewriter_) == Role::view; view = writer_of(id)) {
      const Shape from = rewriter_.shape(view->inputs[0]);
      const Shape to = rewriter_.shape(id);
      const size_t output = std::ranges::find(view->outputs, id) - view->outputs.begin();
      const View seen = *operator_as<ViewOperator>(*view)->view(rewriter_.arguments(*view),
                                                                dense_strides(from), output, to);
      if (element_count(from) != element_count(to) || !is_dense(to, seen.strides)) {
        return kNoValue;
      }
      add_origins(passed, view->origins);
      id = view->inputs[0];
      if (is_channels_last_[id] && from.size() > 2 && from[1] > 1 && flat.back() > from[1] &&
          from[0] * flat.back() == element_count(from)) {
        add_origins(origins, passed);
        return id;
      }
    }
    return kNoValue;
  }

  void lower_affine(const Node& node) {
    Linear linear = start_linear(node, Layer::Kind::affine, {});
    const ValueId x = node.inputs[0];
    const auto* gemm = operator_as<Gemm>(node);
    const bool has_rows = gemm != nullptr && gemm->transpose_b;
    const int64_t terms = linear.form.terms = rewriter_.shape(x).back();
    linear.weights = rewriter_.constant(node.inputs[1]);
    linear.output_stride = has_rows ? terms : 1;
    int64_t channels = 1;
    if (const Node* writer = writer_of(x);
        writer != nullptr && role_of(*writer, rewriter_) == Role::operands) {
      for (const ValueId part : writer->inputs) {
        linear.inputs.push_back(forms_.narrow(part));
      }
    } else if (const ValueId source = flattened_source(x, linear.origins); source != kNoValue) {
      Shape order(rewriter_.shape(source).size());
      std::iota(order.begin(), order.end(), 0);
      std::rotate(order.begin() + 1, order.begin() + 2, order.end());
      linear.inputs = {
          rewriter_.reshape(rewriter_.transpose(forms_.narrow(source), order), rewriter_.shape(x))};
      channels = rewriter_.shape(source)[1];
      linear.layer.is_permuted = true;
    } else {
      linear.inputs = {forms_.narrow(x)};
    }
    for (int64_t term = 0; term < terms; ++term) {
      const int64_t place = term % channels * (terms / channels) + term / channels;
      linear.term_offsets.push_back(place * (has_rows ? 1 : linear.form.outputs));
    }
    if (gemm != nullptr) {
      const Tensor bias = rewriter_.constant(node.input(2));
      linear.absorb(scaled({}, gemm->alpha), bias ? scaled(bias, gemm->beta) : Tensor());
    }
    forms_.define_linear(node.outputs[0], std::move(linear));
  }

  void lower_convolution(const Node& node) {
    const Conv& conv = *operator_as<Conv>(node);
    Linear linear = start_linear(node, Layer::Kind::convolution, {forms_.narrow(node.inputs[0])});
    linear.layer.window = conv.geometry(rewriter_.arguments(node));
    linear.weights = rewriter_.constant(node.inputs[1]);
    const int64_t channels = linear.weights.shape()[1];
    const int64_t taps = linear.layer.window.taps();
    linear.form.terms = linear.output_stride = channels * taps;
    linear.form.groups = conv.groups;
    linear.form.is_depthwise = channels == 1 && conv.groups == linear.form.outputs;
    for (int64_t term = 0; term < linear.form.terms; ++term) {
      linear.term_offsets.push_back(term % channels * taps + term / channels);
    }
    if (const Tensor bias = rewriter_.constant(node.input(2))) {
      linear.bias = to_doubles(bias);
    }
    forms_.define_linear(node.outputs[0], std::move(linear));
  }

  void lower_pool(const Node& node, bool is_maximum) {
    const ValueId x = node.inputs[0];
    const Geometry window = operator_as<Pool>(node)->geometry(rewriter_.arguments(node));
    const Linear* before = is_maximum ? private_linear(x) : nullptr;
    Linear linear;
    if (before != nullptr && before->layer.kind == Layer::Kind::convolution &&
        !before->layer.pool) {
      linear = *before;
      linear.layer.shape = rewriter_.shape(node.outputs[0]);
      add_origins(linear.origins, node.origins);
    } else {
      linear = start_linear(node, Layer::Kind::convolution, {forms_.narrow(x)});
      linear.layer.window = window;
      if (is_maximum) {
        // Only a convolution pools, so one that changes nothing comes first.
        for (WindowAxis& axis : linear.layer.window.axes) {
          axis = {axis.input, axis.input};
        }
        linear.layer.is_inserted = true;
        linear.measured = x;
      }
      const int64_t taps = linear.layer.window.taps();
      linear.form = {linear.form.outputs, taps, linear.form.outputs, true, true};
      std::ranges::fill(linear.gain, 1 / static_cast<double>(taps));
    }
    linear.layer.pool = is_maximum ? std::optional(window) : std::nullopt;
    forms_.define_linear(node.outputs[0], std::move(linear));
  }

  void lower_concat(const Node& node) {
    Node joined = node;
    joined.attributes.set(kIntegerAttribute, int64_t{1});
    std::erase_if(joined.inputs,
                  [&](ValueId id) { return element_count(rewriter_.shape(id)) == 0; });
    const double scale = forms_.scaling().scale(node.outputs[0]);
    for (ValueId& id : joined.inputs) {
      id = forms_.narrow_at(id, scale);
    }
    joined.outputs = {forms_.add_twin(node.outputs[0], scale)};
    forms_.define_narrow(node.outputs[0], joined.outputs[0]);
    rewriter_.add(std::move(joined));
  }

  void lower_activation(const Node& node) {
    const ValueId id = node.outputs[0];
    forms_.define_narrow(id, forms_.activate(node.inputs[0], operator_as<Activation>(node)->curve,
                                             id, forms_.scaling().scale(id), node.origins));
  }

  void lower_arithmetic(const Node& node) {
    const auto [a, b] = std::pair(node.inputs[0], node.inputs[1]);
    if (rewriter_.constant(a) || rewriter_.constant(b)) {
      lower_scale_shift(node);
    } else if (node.type == "Mul") {
      forms_.define_linear(node.outputs[0], start_linear(node, Layer::Kind::diagonal,
                                                         {forms_.narrow(a), forms_.narrow(b)}));
    } else {
      lower_sum(node, forms_, rewriter_, uses_);
    }
  }

  void lower_scale_shift(const Node& node) {
    const bool is_first = static_cast<bool>(rewriter_.constant(node.inputs[0]));
    const Tensor constant = rewriter_.constant(node.inputs[is_first ? 0 : 1]);
    const ValueId x = node.inputs[is_first ? 1 : 0];
    const ValueId result = node.outputs[0];
    const bool subtracts = node.type == "Sub";
    const Tensor factor =
        node.type == "Mul" ? constant : scaled({}, subtracts && is_first ? -1 : 1);
    const Tensor addend =
        node.type == "Mul" ? Tensor() : scaled(constant, subtracts && !is_first ? -1 : 1);
    Linear linear;
    if (Linear* before = private_linear(x); before != nullptr &&
                                            before->layer.shape == rewriter_.shape(result) &&
                                            before->absorb(factor, addend)) {
      linear = *before;
      linear.measured = result;
      add_origins(linear.origins, node.origins);
    } else {
      linear = start_linear(node, Layer::Kind::diagonal, {forms_.narrow(x)});
      linear.absorb(factor, addend);
    }
    forms_.define_linear(result, std::move(linear));
  }

  void lower_port(const Node& node) {
    const ValueId from = node.inputs[0];
    if (operator_as<RawPort>(node)->is_input()) {
      rewriter_.graph().values[from].scale = forms_.scaling().input_scale(from);
      forms_.define_narrow(node.outputs[0], from);
      return;
    }
    const ValueId integer = !is_real(from)                             ? from
                            : forms_.width(from) == Forms::Width::wide ? forms_.wide(from)
                                                                       : forms_.narrow(from);
    rewriter_.graph().values[node.outputs[0]].scale = forms_.scale_of(integer);
    rewriter_.add(
        {node.name, "Identity", {}, {integer}, node.outputs, std::make_shared<const Identity>()});
  }

  void write_state(const Node& node, ValueId integer) {
    const double scale = forms_.scale_of(integer);
    const ValueId output = node.outputs[0];
    const ValueId copy = is_real(output) ? forms_.add_twin(output, scale) : output;
    const auto convert = [&](ValueId from, ValueId to, DType dtype) {
      rewriter_.graph().values[to].scale = scale;
      rewriter_.add(
          {node.name, "copy", {}, {from}, {to}, std::make_shared<const Conversion>(dtype, scale)});
    };
    convert(integer, copy, DType::int16);
    if (copy != output) {
      convert(copy, output, DType::float32);
    }
  }

  const Uses uses_;
  Rewriter rewriter_;
  Forms forms_;
  bool fuse_;
  /// Whether the value will lie as a convolution leaves its result.
  std::vector<bool> is_channels_last_;
};

}  // namespace

void lower_to_integers(Graph& graph, const Facts& facts, const Settings& settings, Store& store,
                       bool fuse) {
  const auto is_unseen = [&](ValueId id) {
    return graph.values[id].original != kNoValue && facts[id].dtype == DType::float32 &&
           !settings.ranges.contains(graph.name(id));
  };
  const auto unseen = std::ranges::find_if(graph.nodes, [&](const Node& node) {
    return std::ranges::any_of(node.writes(), is_unseen) && node.type != "Identity";
  });
  if (!settings.ranges.empty() && unseen != graph.nodes.end()) {
    store.warn(
        fmt::format("calibration did not come to {}, so it has default scales; calibrate with the "
                    "same constants and outputs",
                    unseen->label()));
  }
  Lowering(graph, facts, settings, store, fuse).run();
  remove_dead_code(graph);
}

}  // namespace lamina::int16
