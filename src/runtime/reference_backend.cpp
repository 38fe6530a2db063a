#include "base/elements.h"
#include "base/error.h"
#include "base/strided.h"
#include "runtime/backend.h"
#include "runtime/plan_builder.h"

namespace lamina {
namespace {

/// A node's inputs or outputs. Those with an address get their elements in a run.
struct Operands {
  void add(const Fact& fact, Address address = {}) {
    ids.push_back(static_cast<ValueId>(facts.size()));
    facts.push_back(fact);
    addresses.push_back(address);
  }

  Facts bind(const Frame& frame) const {
    Facts bound = facts;
    for (size_t index = 0; index < bound.size(); ++index) {
      if (addresses[index] != Address()) {
        Fact& fact = bound[index];
        fact.value = borrow(fact.dtype, fact.shape, frame.at<void>(addresses[index]));
      }
    }
    return bound;
  }

  /// For each position, an index into the two below, or `kNoValue`.
  std::vector<ValueId> ids;
  Facts facts;
  std::vector<Address> addresses;
};

void compile_node(const Node& node, PlanBuilder& builder) {
  StepBuilder step(builder, "reference", node);
  Operands inputs;
  for (size_t index = 0; index < node.inputs.size(); ++index) {
    const ValueId id = node.inputs[index];
    if (id == kNoValue) {
      inputs.ids.push_back(kNoValue);
    } else if (node.op->need(index) == Need::shape) {
      inputs.add(builder.fact(id));
    } else {
      inputs.add(builder.fact(id), step.read(id, builder.dense(id)));
    }
  }
  Operands outputs;
  for (const ValueId id : node.outputs) {
    if (id == kNoValue) {
      outputs.ids.push_back(kNoValue);
    } else {
      const Fact& fact = builder.fact(id);
      outputs.add(fact, step.write(id, builder.allocate(id, dense_strides(fact.shape))));
    }
  }
  step.finish(node.type, [&node, inputs, outputs](const Frame& frame) {
    const Facts bound_inputs = inputs.bind(frame);
    const Facts bound_outputs = outputs.bind(frame);
    try {
      node.op->run(ArgumentList(bound_inputs, inputs.ids),
                   ArgumentList(bound_outputs, outputs.ids));
    } catch (const Error&) {
      rethrow_with_context(node.label());
    }
  });
}

class ReferenceBackend final : public Backend {
 public:
  std::string_view name() const override { return "reference"; }

  bool supports(const Graph& /*graph*/, const Node& node, const Facts& /*facts*/) const override {
    return node.epilogue.empty();
  }

  std::vector<Pass> passes(bool /*fuse*/) const override { return {}; }

  void compile(std::span<const Node* const> partition, PlanBuilder& builder) const override {
    for (const Node* node : partition) {
      builder.add_or_repeat({&node, 1}, [&] { compile_node(*node, builder); });
    }
  }

  Kernel copy(const TensorType& type, const Placement& from, const Placement& to) const override {
    return [=](const Frame& frame) {
      copy_strided(type.shape, size_of(type.dtype), frame.at<void>(from.address), from.strides,
                   frame.at<void>(to.address), to.strides);
    };
  }
};

}  // namespace

std::shared_ptr<const Backend> make_reference_backend() {
  return std::make_shared<const ReferenceBackend>();
}

}  // namespace lamina
