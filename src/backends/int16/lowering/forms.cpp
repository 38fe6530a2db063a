#include "backends/int16/lowering/forms.h"

#include <fmt/format.h>

#include <ranges>
#include <utility>

#include "backends/int16/edges.h"
#include "ops/registry.h"
#include "passes/passes.h"

namespace lamina::int16 {
namespace {

/// Of a PWL, as a share of its range. It comes of a scale that the value has to share.
constexpr double kNotableError = 0.05;

}  // namespace

Forms::Forms(Rewriter& rewriter, const Settings& settings, Store& store, bool fuse)
    : rewriter_(rewriter),
      settings_(settings),
      store_(store),
      fuse_(fuse),
      scaling_(rewriter, settings),
      quantizer_(rewriter, store),
      entries_(rewriter.graph().values.size()) {}

void Forms::define_view(const Node& view) {
  for (const ValueId id : view.writes()) {
    entries_[id] = {.width = width(view.inputs[0]), .view = &view};
  }
}

void Forms::define_narrow(ValueId id, ValueId integer) {
  entries_[id] = {.width = Width::narrow, .arrived = integer};
}

void Forms::define_linear(ValueId id, Linear linear) {
  entries_[id] = {.width = Width::wide, .linear = std::move(linear)};
}

void Forms::define_sum(ValueId id, const Linear& linear, double scale, ValueId addend) {
  entries_[id] = {.width = Width::wide,
                  .forms = {kNoValue, kNoValue, add_layer(linear, scale, id, addend)}};
}

Linear* Forms::waiting(ValueId id) {
  return entries_[id].linear ? &*entries_[id].linear : nullptr;
}

double Forms::wide_scale(ValueId id) {
  const Linear* linear = waiting(id);
  if (linear == nullptr) {
    return scale_of(wide(id));
  }
  if (entries_[id].preferred_scale) {
    return *entries_[id].preferred_scale;
  }
  if (linear->is_product()) {
    return scale_of(linear->inputs[0]) * scale_of(linear->inputs[1]);
  }
  const Quantizer::Extent extent = quantizer_.measure(*linear);
  if (extent.bound == 0) {
    return kDefaultScale;
  }
  const double limit = std::min(scaling_.sum_scale_limit(linear->measured, extent.bound),
                                0x1p30 / extent.largest_bias);
  // The largest weight is a whole number, which makes a uniform one exact.
  const double peak = std::floor(std::min(kUnitWeight, limit * extent.largest * (1 + 1e-12)));
  return peak >= 1 ? peak / extent.largest : limit;
}

void Forms::prefer_scale(ValueId id, double scale) {
  Linear* linear = waiting(id);
  if (linear == nullptr || linear->is_product() || scale > wide_scale(id)) {
    return;
  }
  linear->is_outweighed = linear->is_outweighed || 16 * scale < wide_scale(id);
  const Quantizer::Extent extent = quantizer_.measure(*linear);
  const double peak = extent.largest * scale;
  if (!extent.is_uniform || std::abs(peak - std::round(peak)) <= peak / 4096) {
    entries_[id].preferred_scale = scale;
  } else if (peak >= 1) {
    entries_[id].preferred_scale = std::floor(peak) / extent.largest;
  }
}

ValueId Forms::add_twin(ValueId id, double scale) {
  Graph& graph = rewriter_.graph();
  const ValueId twin = rewriter_.add_value(graph.name(id));
  graph.values[twin].original = graph.values[id].original;
  graph.values[twin].in_floats = id;
  graph.values[twin].scale = scale;
  return twin;
}

ValueId Forms::add_layer(const Linear& linear, double scale, ValueId id, ValueId addend) {
  Node node = quantizer_.quantize(linear, scale, addend);
  const ValueId sums = add_twin(id, scale);
  node.outputs = {sums, kNoValue};
  bare_layers_[sums] = rewriter_.graph().nodes.size();
  rewriter_.add(std::move(node));
  if (rewriter_.constant(sums)) {
    bare_layers_.erase(sums);
  }
  return sums;
}

Linear Forms::times(ValueId integer, double weight) const {
  Linear linear{.inputs = {integer}, .name = rewriter_.graph().name(integer), .gain = {weight}};
  linear.layer.shape = rewriter_.shape(integer);
  return linear;
}

ValueId Forms::quantized(ValueId id) {
  Entry& entry = entries_[id];
  if (entry.arrived == kNoValue) {
    const bool is_input = std::ranges::count(rewriter_.graph().inputs, id) > 0;
    const double scale = is_input ? scaling_.input_scale(id) : scaling_.scale(id);
    rewriter_.graph().values[id].scale = scale;
    entry.arrived = add_twin(id, scale);
    rewriter_.add({.name = rewriter_.graph().name(id),
                   .type = "quantize",
                   .inputs = {id},
                   .outputs = {entry.arrived},
                   .op = std::make_shared<const Conversion>(DType::int16, scale)});
  }
  return entry.arrived;
}

ValueId Forms::make_narrow(ValueId id) {
  const double scale = scaling_.scale(id);
  return width(id) != Width::wide && scale_of(quantized(id)) == scale
             ? quantized(id)
             : activate(id, {}, id, scale, {});
}

ValueId Forms::form(ValueId id, Width wanted) {
  const auto known = [&](ValueId of) -> ValueId& {
    return entries_[of].forms[static_cast<int>(wanted)];
  };
  // A chain of views may be too long to recurse through.
  std::vector<ValueId> views;
  for (; known(id) == kNoValue && entries_[id].view != nullptr; id = entries_[id].view->inputs[0]) {
    views.push_back(id);
  }
  if (known(id) == kNoValue && wanted == Width::wide) {
    known(id) = add_layer(*waiting(id), wide_scale(id), id);
    entries_[id].linear.reset();
  } else if (known(id) == kNoValue) {
    known(id) = wanted == Width::narrow ? make_narrow(id) : id;
  }
  for (const ValueId next : std::views::reverse(views)) {
    Node node = *entries_[next].view;
    node.inputs[0] = known(id);
    known(next) = wanted == Width::real ? next : add_twin(next, scale_of(known(id)));
    for (ValueId& output : node.outputs) {
      output = output == next ? known(next) : kNoValue;
    }
    rewriter_.add(std::move(node));
    id = next;
  }
  return known(id);
}

void Forms::need_real(ValueId id) {
  Entry& entry = entries_[id];
  if (entry.width == Width::real) {
    form(id, Width::real);
  } else if (std::exchange(entry.forms[0], id) == kNoValue) {
    const ValueId integer = form(id, entry.width);
    rewriter_.graph().values[id].scale = scale_of(integer);
    rewriter_.add({.name = rewriter_.graph().name(id),
                   .type = "dequantize",
                   .inputs = {integer},
                   .outputs = {id},
                   .op = std::make_shared<const Conversion>(DType::float32, scale_of(integer))});
  }
}

ValueId Forms::narrow(ValueId id) {
  return form(id, Width::narrow);
}

ValueId Forms::narrow_at(ValueId id, double scale) {
  return scale == scaling_.scale(id) ? narrow(id) : activate(id, {}, id, scale, {});
}

ValueId Forms::wide(ValueId id) {
  return form(id, Width::wide);
}

ValueId Forms::activate(ValueId id, const Curve& curve, ValueId result, double scale,
                        const std::vector<int>& origins) {
  Graph& graph = rewriter_.graph();
  ValueId sums = kNoValue;
  if (width(id) != Width::wide) {
    const ValueId input = entries_[id].view != nullptr ? narrow(id) : quantized(id);
    Linear unit = times(input, 1);
    unit.layer.is_inserted = true;
    sums = add_layer(unit, kUnitWeight * scale_of(input), id);
  } else {
    if (waiting(id) != nullptr && curve.is_angular() && !entries_[id].preferred_scale) {
      // One segment then does for a straight piece.
      prefer_scale(id, scale / exact_slope_from(scale / wide_scale(id)));
    }
    sums = wide(id);
  }
  const double sum_scale = scale_of(sums);
  const bool may_join = fuse_ || origins.empty() || width(id) != Width::wide;
  Node node;
  Layer layer;
  const auto bare = may_join ? bare_layers_.extract(sums) : decltype(bare_layers_)::node_type();
  if (bare) {
    node = graph.nodes[bare.mapped()];
    layer = *operator_as<Layer>(node);
  } else {
    node = {.name = graph.name(result), .type = "diagonal", .inputs = {kNoValue, kNoValue, sums}};
    node.outputs = {kNoValue, kNoValue};
    layer.shape = rewriter_.shape(sums);
    layer.sum_scale = sum_scale;
    layer.is_inserted = true;
  }
  layer.pwl = store_.pwl(curve, {sum_scale, scale, settings_.pwl_error, scaling_.range(result)});
  if (!origins.empty() && layer.pwl->error > std::max(kNotableError, 2 * settings_.pwl_error) &&
      scaling_.range(result) != 0) {
    store_.warn(fmt::format(
        "\"{}\" is off by up to {:.0f}% of its range at the scale {}; verify shows what that costs",
        graph.name(result), 100 * layer.pwl->error, scale));
  }
  const ValueId narrowed = node.outputs[Layer::kNarrowed] = add_twin(result, scale);
  node.op = std::make_shared<const Layer>(std::move(layer));
  add_origins(node.origins, origins);
  rewriter_.add(std::move(node));
  if (bare) {
    graph.nodes[bare.mapped()] = std::move(graph.nodes.back());
    graph.nodes.pop_back();
  }
  return narrowed;
}

}  // namespace lamina::int16
