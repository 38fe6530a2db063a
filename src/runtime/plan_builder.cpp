#include "runtime/plan_builder.h"

#include <algorithm>

#include "base/error.h"
#include "base/os.h"
#include "ops/sequence.h"
#include "runtime/arena.h"

namespace lamina {

PlanBuilder::PlanBuilder(std::shared_ptr<const Graph> graph, const Facts& facts,
                         const Backend& mover, int threads, bool may_fuse)
    : facts_(facts), mover_(mover), may_fuse_(may_fuse), placements_(facts.size()) {
  plan_.graph = std::move(graph);
  plan_.threads = threads;
  for (int64_t index = 0; index < std::ssize(plan_.graph->inputs); ++index) {
    const ValueId id = plan_.graph->inputs[index];
    if (!is_container(fact(id).dtype)) {
      const Address address = add_buffer({Buffer::Role::input, bytes_of(id), index});
      place(id, {address, dense_strides(fact(id).shape)});
    }
  }
}

Address PlanBuilder::add_buffer(Buffer buffer) {
  plan_.buffers.push_back(std::move(buffer));
  return {static_cast<int>(plan_.buffers.size() - 1), 0};
}

Address PlanBuilder::temporary(int64_t bytes) {
  return add_buffer({Buffer::Role::arena, bytes});
}

Address PlanBuilder::constant(std::shared_ptr<const void> elements, int64_t bytes) {
  return add_buffer({Buffer::Role::constant, bytes, 0, std::move(elements)});
}

Placement PlanBuilder::placement(ValueId id) {
  if (is_placed(id)) {
    return placements_[id].front();
  }
  const Fact& known = fact(id);
  if (known.size() == 0) {
    return allocate(id, dense_strides(known.shape));
  }
  if (!known.value) {
    fail<Error>("internal error: \"{}\" is read before it is placed", known.name);
  }
  plan_.derived_bytes += graph().values[id].constant ? 0 : bytes_of(id);
  const Address address =
      constant({std::make_shared<Tensor>(known.value), known.value.data()}, bytes_of(id));
  return place(id, {address, dense_strides(known.shape)});
}

Placement PlanBuilder::place(ValueId id, Placement placement) {
  return placements_[id].emplace_back(std::move(placement));
}

Placement PlanBuilder::allocate(ValueId id, Strides strides) {
  return place(id, {temporary(bytes_of(id)), std::move(strides)});
}

Placement PlanBuilder::laid_out(ValueId id, FunctionRef<bool(const Strides&)> accept,
                                Strides strides) {
  placement(id);
  for (const Placement& candidate : placements_[id]) {
    if (accept(candidate.strides)) {
      return candidate;
    }
  }
  Placement copy = allocate(id, std::move(strides));
  add_copy(id, fact(id).shape, placement(id), copy);
  return copy;
}

Placement PlanBuilder::dense(ValueId id) {
  const Shape& shape = fact(id).shape;
  return laid_out(
      id, [&](const Strides& strides) { return is_dense(shape, strides); }, dense_strides(shape));
}

void PlanBuilder::add_copy(ValueId id, const Shape& shape, const Placement& from,
                           const Placement& to) {
  const TensorType type{fact(id).dtype, shape};
  add_step({.kernel = "copy",
            .backend = mover_.name(),
            .inputs = {{id, type, from}},
            .outputs = {{id, type, to}},
            .run = mover_.copy(type, from, to)});
}

void PlanBuilder::add_step(Step step) {
  plan_.scratch_bytes = std::max(plan_.scratch_bytes, round_up(step.scratch_bytes, os::kAlignment));
  plan_.steps.push_back(std::move(step));
}

Plan PlanBuilder::finish() && {
  for (int64_t index = 0; index < std::ssize(graph().outputs); ++index) {
    const ValueId id = graph().outputs[index];
    const Fact& output = fact(id);
    plan_.outputs.push_back({output.dtype, output.shape});
    if (output.size() == 0 || is_container(output.dtype)) {
      continue;
    }
    // A value that fills a temporary buffer in row-major order is computed in the caller's instead.
    const auto fills_buffer = [&](const Placement& candidate) {
      const Buffer& buffer = plan_.buffers[candidate.address.buffer];
      return buffer.role == Buffer::Role::arena && buffer.bytes == bytes_of(id) &&
             is_dense(output.shape, candidate.strides);
    };
    const Buffer callers{Buffer::Role::output, bytes_of(id), index};
    const auto found = std::ranges::find_if(placements_[id], fills_buffer);
    if (found != placements_[id].end()) {
      plan_.buffers[found->address.buffer] = callers;
    } else {
      add_copy(id, output.shape, placement(id), {add_buffer(callers), dense_strides(output.shape)});
    }
  }
  lay_out_arena(plan_);
  return std::move(plan_);
}

StepBuilder::StepBuilder(PlanBuilder& builder, std::string_view backend) : builder_(builder) {
  step_.backend = backend;
}

StepBuilder::StepBuilder(PlanBuilder& builder, std::string_view backend, const Node& node)
    : StepBuilder(builder, backend) {
  computes(node);
}

void StepBuilder::computes(const Node& node) {
  const Facts& facts = builder_.facts();
  step_.origins.insert(step_.origins.end(), node.origins.begin(), node.origins.end());
  step_.flops +=
      node.op->flops(ArgumentList(facts, node.inputs), ArgumentList(facts, node.outputs));
  if (!node.epilogue.empty()) {
    step_.flops += static_cast<double>(node.epilogue.code.size() * facts[node.outputs[0]].size());
  }
}

Address StepBuilder::read(ValueId id, const Placement& placement) {
  const Fact& fact = builder_.fact(id);
  step_.inputs.push_back({id, {fact.dtype, fact.shape}, placement});
  return placement.address;
}

Address StepBuilder::write(ValueId id, const Placement& placement) {
  const Fact& fact = builder_.fact(id);
  step_.outputs.push_back({id, {fact.dtype, fact.shape}, placement});
  return placement.address;
}

Address StepBuilder::use(Address workspace) {
  step_.workspaces.push_back(workspace.buffer);
  return workspace;
}

void StepBuilder::finish(std::string kernel, Kernel run) {
  step_.kernel = std::move(kernel);
  step_.run = std::move(run);
  builder_.add_step(std::move(step_));
}

}  // namespace lamina
