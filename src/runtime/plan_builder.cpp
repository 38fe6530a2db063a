#include "runtime/plan_builder.h"

#include <algorithm>
#include <utility>

#include "base/error.h"
#include "base/os.h"
#include "ops/sequence.h"
#include "runtime/arena.h"

namespace lamina {

PlanBuilder::PlanBuilder(const ProgramFacts& facts, const Backend& mover,
                         const Accelerator* accelerator, int threads, bool may_fuse)
    : facts_(facts),
      uses_(graph()),
      mover_(mover),
      accelerator_(accelerator),
      threads_(threads),
      may_fuse_(may_fuse),
      values_(2 * graph().values.size()),
      fragments_(graph().nodes.size()) {}

void PlanBuilder::start() {
  plan_ = {.graph = facts_.graph(), .threads = threads_};
  plan_.steps.reserve(2 * graph().nodes.size());
  plan_.buffers.reserve(2 * graph().nodes.size());
  ++plan_number_;
  recording_ = nullptr;
  for (Whereabouts& value : values_) {
    value.count = 0;
    value.moved = false;
  }
  for (int64_t index = 0; index < std::ssize(graph().inputs); ++index) {
    const ValueId id = graph().inputs[index];
    if (!is_container(fact(id).dtype)) {
      const Address address = add_buffer({Buffer::Role::input, bytes_of(id), index});
      place(id, {address, dense_strides(fact(id).shape)});
    }
  }
}

bool PlanBuilder::still_holds(const Fragment& fragment, std::span<const Node* const> nodes) const {
  const auto is_as_it_was = [&](const std::pair<int, size_t>& seen) {
    const Whereabouts& value = values_[seen.first];
    return value.count == seen.second && !value.moved && !facts_.has_changed(seen.first / 2);
  };
  return fragment.plan_number == plan_number_ - 1 && fragment.node_count == nodes.size() &&
         fragment.first_buffer == plan_.buffers.size() &&
         std::ranges::none_of(nodes, [&](const Node* node) { return facts_.has_changed(*node); }) &&
         std::ranges::all_of(fragment.consulted, is_as_it_was);
}

void PlanBuilder::record(Fragment& fragment, FunctionRef<void()> lower) {
  const size_t first_step = plan_.steps.size();
  const int64_t derived_before = plan_.derived_bytes;
  fragment.first_buffer = plan_.buffers.size();
  fragment.consulted.clear();
  fragment.placed.clear();
  recording_ = &fragment;
  lower();
  recording_ = nullptr;
  fragment.buffers.assign(plan_.buffers.begin() + fragment.first_buffer, plan_.buffers.end());
  fragment.steps.assign(plan_.steps.begin() + first_step, plan_.steps.end());
  fragment.derived_bytes = plan_.derived_bytes - derived_before;
}

void PlanBuilder::add_or_repeat(std::span<const Node* const> nodes, FunctionRef<void()> lower) {
  Fragment& fragment = fragments_[nodes[0] - graph().nodes.data()];
  if (still_holds(fragment, nodes)) {
    plan_.buffers.insert(plan_.buffers.end(), fragment.buffers.begin(), fragment.buffers.end());
    plan_.steps.insert(plan_.steps.end(), fragment.steps.begin(), fragment.steps.end());
    plan_.derived_bytes += fragment.derived_bytes;
    for (const int slot : fragment.placed) {
      ++values_[slot].count;
    }
  } else {
    record(fragment, lower);
  }
  fragment.plan_number = plan_number_;
  fragment.node_count = nodes.size();
}

std::span<const Placement> PlanBuilder::placements(ValueId id, Side side) {
  const int slot = slot_of(id, side);
  Whereabouts& value = values_[slot];
  if (recording_ != nullptr && (value.consulted_at >= recording_->consulted.size() ||
                                recording_->consulted[value.consulted_at].first != slot)) {
    value.consulted_at = recording_->consulted.size();
    recording_->consulted.emplace_back(slot, value.count);
  }
  return std::span(value.placements).first(value.count);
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
    return placements(id).front();
  }
  const Fact& known = fact(id);
  if (known.size() == 0) {
    return allocate(id, dense_strides(known.shape));
  }
  if (!known.value && !placements(id, Side::device).empty()) {
    Placement copy = allocate(id, dense_strides(known.shape));
    accelerator_->add_download(id, copy.address, *this);
    return copy;
  }
  if (!known.value) {
    fail<Error>("internal error: \"{}\" is read before it is placed", known.name);
  }
  std::shared_ptr<const void> owner = facts_.graph();
  if (!graph().values[id].constant) {
    owner = std::make_shared<Tensor>(known.value);
    plan_.derived_bytes += bytes_of(id);
  }
  const Address address = constant({std::move(owner), known.value.data()}, bytes_of(id));
  return place(id, {address, dense_strides(known.shape)});
}

Placement PlanBuilder::place(ValueId id, Placement placement) {
  const Side side = buffer(placement.address).side;
  const size_t index = placements(id, side).size();
  if (recording_ != nullptr) {
    recording_->placed.push_back(slot_of(id, side));
  }
  Whereabouts& value = values_[slot_of(id, side)];
  value.count = index + 1;
  value.placements.resize(std::max(value.placements.size(), value.count));
  if (value.placements[index] != placement) {
    value.placements[index] = placement;
    value.moved = true;
  }
  if (side == Side::device) {
    const int64_t bytes = buffer(placement.address).bytes;
    value.buffer_sizes.resize(value.placements.size());
    value.moved = std::exchange(value.buffer_sizes[index], bytes) != bytes || value.moved;
  }
  return placement;
}

Placement PlanBuilder::allocate(ValueId id, Strides strides) {
  return place(id, {temporary(bytes_of(id)), std::move(strides)});
}

Placement PlanBuilder::laid_out(ValueId id, FunctionRef<bool(const Strides&)> accept,
                                Strides strides) {
  if (!is_placed(id)) {
    placement(id);
  }
  for (const Placement& candidate : placements(id)) {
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
  if (Placement written = placement(id); is_dense(shape, written.strides)) {
    return written;
  }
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
  plan_.steps.push_back(std::make_shared<const Step>(std::move(step)));
}

void PlanBuilder::deliver(int64_t output) {
  const ValueId id = graph().outputs[output];
  const Shape& shape = fact(id).shape;
  const Buffer callers{Buffer::Role::output, bytes_of(id), output};
  const std::span<const Placement> candidates = placements(id);
  if (candidates.empty() && !fact(id).value && !placements(id, Side::device).empty()) {
    accelerator_->add_download(id, add_buffer(callers), *this);
    return;
  }
  // A value that fills a temporary buffer in row-major order is computed in the caller's instead.
  const auto found = std::ranges::find_if(candidates, [&](const Placement& candidate) {
    const Buffer& own = buffer(candidate.address);
    return own.role == Buffer::Role::arena && own.bytes == bytes_of(id) &&
           is_dense(shape, candidate.strides);
  });
  if (found != candidates.end()) {
    plan_.buffers[found->address.buffer] = callers;
  } else {
    add_copy(id, shape, placement(id), {add_buffer(callers), dense_strides(shape)});
  }
}

void PlanBuilder::note_device_use() {
  if (std::ranges::none_of(plan_.steps, [](auto& step) { return step->side == Side::device; })) {
    return;
  }
  plan_.accelerator = accelerator_;
  plan_.device_inputs.assign(graph().inputs.size(), true);
  plan_.device_outputs.assign(graph().outputs.size(), false);
  for (const std::shared_ptr<const Step>& step : plan_.steps) {
    const bool is_download = step->side == Side::device && !step->outputs.empty() &&
                             buffer(step->outputs[0].placement.address).side == Side::host;
    step->for_each_buffer([&](int index) {
      const Buffer& touched = plan_.buffers[index];
      if (touched.role == Buffer::Role::input && step->side != Side::device) {
        plan_.device_inputs[touched.position] = false;
      } else if (touched.role == Buffer::Role::output) {
        plan_.device_outputs[touched.position] = is_download;
      }
    });
  }
}

Plan PlanBuilder::finish() {
  for (int64_t index = 0; index < std::ssize(graph().outputs); ++index) {
    const Fact& output = fact(graph().outputs[index]);
    plan_.outputs.push_back({output.dtype, output.shape});
    if (output.size() > 0 && !is_container(output.dtype)) {
      deliver(index);
    }
  }
  if (accelerator_ != nullptr) {
    note_device_use();
  }
  for (const std::shared_ptr<const Step>& step : plan_.steps) {
    plan_.scratch_bytes =
        std::max(plan_.scratch_bytes, round_up(step->scratch_bytes, os::kAlignment));
  }
  lay_out_arena(plan_);
  return std::move(plan_);
}

StepBuilder::StepBuilder(PlanBuilder& builder, std::string_view backend) : builder_(builder) {
  step_.backend = backend;
  step_.inputs.reserve(3);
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

Address StepBuilder::read(ValueId id, Placement placement) {
  const Fact& fact = builder_.fact(id);
  step_.inputs.push_back({id, {fact.dtype, fact.shape}, std::move(placement)});
  return step_.inputs.back().placement.address;
}

Address StepBuilder::write(ValueId id, Placement placement) {
  const Fact& fact = builder_.fact(id);
  step_.outputs.push_back({id, {fact.dtype, fact.shape}, std::move(placement)});
  return step_.outputs.back().placement.address;
}

Address StepBuilder::use(Address workspace) {
  step_.workspaces.push_back(workspace.buffer);
  return workspace;
}

void StepBuilder::finish(std::string kernel, Kernel run, Side side) {
  step_.side = side;
  step_.kernel = std::move(kernel);
  step_.run = std::move(run);
  builder_.add_step(std::move(step_));
}

}  // namespace lamina
