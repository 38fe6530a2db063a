#include "runtime/concat_homes.h"

#include <algorithm>

#include "ops/rearrange.h"
#include "ops/registry.h"
#include "ops/view.h"

namespace lamina {
namespace {

/// A range of the channels of a value that is not itself such a range.
struct ChannelSlice {
  ValueId whole;
  int64_t first_channel;

  bool operator==(const ChannelSlice&) const = default;
};

using Slices = std::map<ValueId, ChannelSlice>;

ChannelSlice slice_of(const Slices& slices, ValueId id) {
  const auto found = slices.find(id);
  return found != slices.end() ? found->second : ChannelSlice{id, 0};
}

void note_slices(const Node& node, const ViewOperator& op, const Facts& facts, Slices& slices) {
  const Fact& input = facts[node.inputs[0]];
  const Strides strides = dense_strides(input.shape);
  for (size_t index = 0; index < node.outputs.size(); ++index) {
    const ValueId id = node.outputs[index];
    if (id == kNoValue || input.rank() < 3 || facts[id].rank() != input.rank() ||
        facts[id].size() == 0) {
      continue;
    }
    Shape widened = facts[id].shape;
    widened[1] = input.shape[1];
    const auto view = op.view(ArgumentList(facts, node.inputs), strides, index, facts[id].shape);
    if (widened == input.shape && view && view->strides == strides) {
      const ChannelSlice outer = slice_of(slices, node.inputs[0]);
      slices[id] = {outer.whole, outer.first_channel + view->offset / strides[1]};
    }
  }
}

void offer_homes(const Node& concat, const Facts& facts, const Slices& slices,
                 std::map<ValueId, Home>& homes) {
  // The inputs just seen are, in order, the first `covered` channels of `whole`.
  ValueId whole = kNoValue;
  int64_t covered = 0;
  int64_t channel = 0;
  for (const ValueId id : concat.inputs) {
    const ChannelSlice slice = slice_of(slices, id);
    if (slice != ChannelSlice{whole, covered}) {
      whole = slice.first_channel == 0 ? slice.whole : kNoValue;
      covered = 0;
    }
    covered += facts[id].shape[1];
    channel += facts[id].shape[1];
    if (whole != kNoValue && covered == facts[whole].shape[1]) {
      homes.try_emplace(whole, Home{concat.outputs[0], channel - covered});
    }
  }
}

}  // namespace

std::map<ValueId, Home> find_concat_homes(std::span<const Node* const> partition,
                                          const Facts& facts) {
  Slices slices;
  std::map<ValueId, Home> homes;
  const auto joins_channels = [&](const Node* node) {
    const auto* concat = operator_as<Concat>(*node);
    const int64_t rank = concat != nullptr ? facts[node->outputs[0]].rank() : 0;
    return rank >= 3 && (concat->axis + rank) % rank == 1;
  };
  if (std::ranges::none_of(partition, joins_channels)) {
    return homes;
  }
  for (const Node* node : partition) {
    if (const auto* view = operator_as<ViewOperator>(*node)) {
      note_slices(*node, *view, facts, slices);
    } else if (joins_channels(node)) {
      offer_homes(*node, facts, slices, homes);
    }
  }
  return homes;
}

}  // namespace lamina
