#include "fusion/sketch.h"

#include <fmt/format.h>

#include <algorithm>

#include "base/elements.h"
#include "ops/registry.h"
#include "passes/passes.h"

namespace lamina::test {
namespace {

std::string spell_attribute(const Attribute& value) {
  if (const auto* integer = std::get_if<int64_t>(&value)) {
    return std::to_string(*integer);
  }
  if (const auto* real = std::get_if<float>(&value)) {
    return std::to_string(*real);
  }
  const auto* text = std::get_if<std::string>(&value);
  return text != nullptr ? *text : to_string(std::get<Shape>(value));
}

std::string spell_constant(const Tensor& value) {
  return value.dtype() == DType::int64 ? "int" + to_string(to_integers(value))
         : value.shape().empty()       ? std::to_string(to_doubles(value)[0])
                                       : "constant" + to_string(value.shape());
}

}  // namespace

ValueId Sketch::add_value(const Tensor& constant) {
  for (Facts& facts : facts_) {
    facts.push_back(fact_of(constant));
  }
  return graph_.add_value("", constant);
}

ValueId Sketch::input(const Shapes& shapes, float low, float high) {
  const ValueId id = add_value();
  for (int run = 0; run < kRuns; ++run) {
    facts_[run][id] = {DType::float32, shapes[run]};
    feeds_[id][run] = random.uniform(shapes[run], low, high);
  }
  return id;
}

ValueId Sketch::constant(const Tensor& value) {
  return add_value(value);
}

Sketch::Ids Sketch::nodes(const std::string& type, const Ids& inputs, int outputs,
                          Attributes attributes) {
  Ids ids(outputs);
  std::ranges::generate(ids, [&] { return add_value(); });
  Graph alone;
  alone.nodes.push_back(
      {.type = type, .attributes = std::move(attributes), .inputs = inputs, .outputs = ids});
  bind_operators(alone);
  for (Facts& facts : facts_) {
    evaluate(alone.nodes[0], facts);
    for (const ValueId id : ids) {
      if (facts[id].size() == 0 || facts[id].size() > most_elements_ || facts[id].rank() > 5) {
        throw InvalidInput("it is empty or too large");
      }
    }
  }
  graph_.nodes.push_back(std::move(alone.nodes[0]));
  return ids;
}

void Sketch::output(ValueId id) {
  if (std::ranges::count(graph_.outputs, id) == 0) {
    graph_.outputs.push_back(id);
  }
}

bool Sketch::attempt(FunctionRef<void()> add) {
  const size_t count = graph_.nodes.size();
  try {
    add();
  } catch (const InvalidInput&) {
    graph_.nodes.resize(count);
    return false;
  }
  return true;
}

Sketch::Shapes Sketch::shapes(ValueId id) const {
  Shapes all;
  for (int run = 0; run < kRuns; ++run) {
    all[run] = shape(id, run);
  }
  return all;
}

bool Sketch::is_fixed(ValueId id, int64_t axis) const {
  return std::ranges::all_of(
      facts_, [&](const Facts& facts) { return facts[id].shape[axis] == shape(id)[axis]; });
}

bool Sketch::is_read(ValueId id) const {
  return std::ranges::any_of(
      graph_.nodes, [&](const Node& node) { return std::ranges::count(node.inputs, id) > 0; });
}

Sketch::Result Sketch::finish() {
  remove_dead_code(graph_);
  Result result;
  names_.assign(graph_.values.size(), "");
  const auto name = [&](ValueId id) {
    if (id != kNoValue && names_[id].empty() && graph_.constant(id)) {
      names_[id] = result.model.constant(graph_.constant(id));
    } else if (id != kNoValue && names_[id].empty()) {
      names_[id] = result.model.input(feeds_.at(id)[0]);
      for (int run = 0; run < kRuns; ++run) {
        result.feeds[run].add(names_[id], feeds_.at(id)[run]);
      }
    }
    return id == kNoValue ? std::string() : names_[id];
  };
  for (const Node& node : graph_.nodes) {
    Names inputs;
    std::ranges::transform(node.inputs, std::back_inserter(inputs), name);
    const Names outputs = result.model.nodes(
        node.type, inputs, static_cast<int>(node.outputs.size()), node.attributes);
    for (size_t index = 0; index < outputs.size(); ++index) {
      if (node.outputs[index] != kNoValue) {
        names_[node.outputs[index]] = outputs[index];
      }
    }
    for (int run = 0; run < kRuns; ++run) {
      if (needs_step(node, facts_[run])) {
        result.computed[run].push_back(node.type);
      }
    }
  }
  for (const ValueId id : graph_.outputs) {
    result.model.output(name(id));
  }
  return result;
}

std::string Sketch::listing() const {
  const auto sizes = [&](ValueId id) {
    std::string text;
    for (const Shape& one : shapes(id)) {
      text += " " + to_string(one);
    }
    return text;
  };
  const auto spell = [&](const Ids& ids) {
    Names words;
    for (const ValueId id : ids) {
      const Tensor constant = graph_.constant(id);
      words.push_back(id == kNoValue ? "_" : constant ? spell_constant(constant) : names_[id]);
    }
    return fmt::to_string(fmt::join(words, ", "));
  };
  std::string text;
  for (const auto& [id, feeds] : feeds_) {
    text += names_[id].empty() ? "" : "input " + names_[id] + sizes(id) + "\n";
  }
  for (const Node& node : graph_.nodes) {
    text += spell(node.outputs) + " = " + node.type + "(" + spell(node.inputs);
    for (const auto& [key, value] : node.attributes.all()) {
      text += ", " + key + "=" + spell_attribute(value);
    }
    text += ")" + sizes(node.writes()[0]) + "\n";
  }
  return text + "outputs " + spell(graph_.outputs) + "\n";
}

}  // namespace lamina::test
