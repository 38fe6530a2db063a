#include "backends/int16/backend.h"

#include "backends/int16/edges.h"
#include "backends/int16/lowering/lowering.h"
#include "backends/int16/lowering/normal_form.h"
#include "backends/int16/stages.h"
#include "backends/int16/work.h"
#include "ops/rearrange.h"
#include "ops/registry.h"
#include "ops/view.h"

namespace lamina::int16 {
namespace {

class IntegerBackend final : public Backend {
 public:
  IntegerBackend(Settings settings, std::optional<cpu::Isa> isa)
      : settings_(std::move(settings)),
        kernels_(isa ? std::optional(make_kernels(*isa)) : std::nullopt) {}

  std::string_view name() const override { return kName; }
  bool serves_one_size() const override { return true; }
  bool is_in_integers() const override { return true; }

  bool supports(const Graph& /*graph*/, const Node& node, const Facts& /*facts*/) const override {
    return operator_as<Layer>(node) != nullptr || operator_as<Conversion>(node) != nullptr ||
           operator_as<ViewOperator>(node) != nullptr ||
           (operator_as<Concat>(node) != nullptr && node.attributes.has(kIntegerAttribute));
  }

  std::vector<Pass> passes(bool fuse) const override {
    return {{"normalize",
             [fuse](Graph& graph, const PassContext& context) {
               // Not the result itself, which holds copies of a cell's weights.
               graph.in_floats = [before = graph, inputs = input_facts(graph, context.facts),
                                  fuse] {
                 Graph again = before;
                 normalize(again, evaluate(again, inputs), fuse);
                 return again;
               };
               normalize(graph, context.facts, fuse);
             }},
            {"lower_to_integers", [this, fuse](Graph& graph, const PassContext& context) {
               lower_to_integers(graph, context.facts, settings_, store_, fuse);
             }}};
  }

  void compile(std::span<const Node* const> partition, PlanBuilder& builder) const override {
    if (kernels_) {
      add_stages(partition, builder, *kernels_, settings_);
    } else {
      make_reference_backend()->compile(partition, builder);
    }
  }

  Kernel copy(const TensorType& type, const Placement& from, const Placement& to) const override {
    return work_for(Move{{0, type, from}, {0, type, to}}).run;
  }

 private:
  const Settings settings_;
  const std::optional<Kernels> kernels_;
  mutable Store store_{settings_.warn};
};

}  // namespace

std::shared_ptr<const Backend> make_backend(Settings settings, std::optional<cpu::Isa> isa) {
  return std::make_shared<const IntegerBackend>(std::move(settings), isa);
}

}  // namespace lamina::int16
