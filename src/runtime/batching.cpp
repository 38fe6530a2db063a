#include "runtime/batching.h"

#include <algorithm>
#include <cstring>
#include <unordered_map>

#include "base/error.h"

namespace lamina {
namespace {

std::string_view content_of(const Tensor& tensor) {
  return {static_cast<const char*>(tensor.data()), tensor.bytes()};
}

/// Where the batch might be. A sequence has none, nor has an input that steers a shape or a branch.
std::vector<int> open_axes_of(const StreamModel& model, size_t index, const Tensor& tensor) {
  if (tensor.dtype() == DType::sequence || model.is_setting(index, tensor)) {
    return {};
  }
  const std::optional<std::vector<Dimension>>& declared = model.inputs()[index].info.shape;
  std::vector<int> axes;
  for (int axis = 0; axis < std::ssize(tensor.shape()); ++axis) {
    if (tensor.shape()[axis] > 0 && !(declared && (*declared)[axis].size)) {
      axes.push_back(axis);
    }
  }
  return axes;
}

/// Takes the batch to be the first or the second open axis of the first frame that has any, and
/// finds its like in the other inputs. A wrong guess only fails the proof.
std::optional<StackAxes> guess_batch_axes(const StreamModel& model, const Tensors& inputs,
                                          size_t guess) {
  std::vector<std::vector<int>> open(inputs.size());
  std::optional<size_t> leader;
  for (size_t index = 0; index < inputs.size(); ++index) {
    open[index] = open_axes_of(model, index, inputs[index]);
    if (!leader && !open[index].empty() && !model.inputs()[index].is_state()) {
      leader = index;
    }
  }
  if (!leader || guess >= open[*leader].size()) {
    return std::nullopt;
  }
  const auto name_at = [&](size_t index, int axis) {
    const ValueInfo& info = model.inputs()[index].info;
    return info.shape ? std::string_view((*info.shape)[axis].name) : std::string_view();
  };
  const std::string_view name = name_at(*leader, open[*leader][guess]);
  const int64_t size = inputs[*leader].shape()[open[*leader][guess]];
  StackAxes axes(inputs.size(), kSharedByAll);
  for (size_t index = 0; index < inputs.size(); ++index) {
    std::vector<int>& fitting = open[index];
    const int preferred = guess < fitting.size() ? fitting[guess] : kSharedByAll;
    std::erase_if(fitting, [&](int axis) { return inputs[index].shape()[axis] != size; });
    const auto named =
        std::ranges::find(fitting, name, [&](int axis) { return name_at(index, axis); });
    if (!name.empty() && named != fitting.end()) {
      axes[index] = *named;
    } else if (!fitting.empty()) {
      axes[index] = std::ranges::count(fitting, preferred) > 0 ? preferred : fitting[0];
    }
  }
  return axes;
}

/// Calls `copy` with each run of bytes in one stream's tensor, and its place in the batch's.
void for_each_block(const Tensor& part, const Tensor& whole, int axis, size_t position,
                    FunctionRef<void(char* part, char* whole, size_t bytes)> copy) {
  if (part.size() == 0) {
    return;
  }
  const int64_t blocks = element_count(Sizes(part.shape()).first(axis));
  const size_t bytes = part.bytes() / blocks;
  const size_t pitch = whole.bytes() / blocks;
  for (int64_t block = 0; block < blocks; ++block) {
    copy(static_cast<char*>(part.data()) + block * bytes,
         static_cast<char*>(whole.data()) + block * pitch + position * bytes, bytes);
  }
}

Tensor stack_input(std::span<const Tensors* const> group, size_t index, int axis) {
  const Tensor& first = (*group[0])[index];
  if (axis == kSharedByAll) {
    return first;
  }
  Shape shape = first.shape();
  shape[axis] *= std::ssize(group);
  Tensor batch(first.dtype(), std::move(shape));
  for (size_t position = 0; position < group.size(); ++position) {
    for_each_block((*group[position])[index], batch, axis, position,
                   [](char* part, char* whole, size_t bytes) { std::memcpy(whole, part, bytes); });
  }
  return batch;
}

Tensor part_of_output(const Tensor& batch, int axis, size_t position, int64_t count) {
  if (axis == kSharedByAll) {
    return TensorView(batch).copy();
  }
  Shape shape = batch.shape();
  shape[axis] /= count;
  Tensor own(batch.dtype(), std::move(shape));
  for_each_block(own, batch, axis, position,
                 [](char* part, char* whole, size_t bytes) { std::memcpy(part, whole, bytes); });
  return own;
}

bool agree_on_shared(std::span<const Tensors* const> group, const StackAxes& axes) {
  for (size_t index = 0; index < axes.size(); ++index) {
    const Tensor& first = (*group[0])[index];
    const auto differs = [&](const Tensors* inputs) {
      return content_of((*inputs)[index]) != content_of(first);
    };
    if (first.dtype() == DType::sequence ||
        (axes[index] == kSharedByAll && std::ranges::any_of(group, differs))) {
      return false;
    }
  }
  return true;
}

}  // namespace

std::vector<Tensors> Batcher::run(std::span<const Tensors> inputs) const {
  std::vector<Group> groups;
  std::unordered_map<std::string, size_t> numbers;
  for (const Tensors& own : inputs) {
    // An input of fixed shape cannot hold a batch, so only streams that agree on it can be one.
    std::string key = model_.key_of(own);
    for (size_t index = 0; index < own.size(); ++index) {
      const std::optional<std::vector<Dimension>>& declared = model_.inputs()[index].info.shape;
      if (declared && std::ranges::all_of(
                          *declared, [](const Dimension& axis) { return axis.size.has_value(); })) {
        key += content_of(own[index]);
      }
    }
    const auto [entry, is_new] = numbers.try_emplace(std::move(key), groups.size());
    (is_new ? groups.emplace_back() : groups[entry->second]).push_back(&own);
  }
  std::vector<Tensors> outputs(inputs.size());
  for (const Group& group : groups) {
    std::vector<Tensors> batch = group.size() > 1 ? run_as_batch(group) : std::vector<Tensors>();
    for (size_t position = 0; position < group.size(); ++position) {
      const size_t stream = group[position] - inputs.data();
      try {
        outputs[stream] =
            batch.empty() ? model_.executable().run(inputs[stream]) : std::move(batch[position]);
      } catch (const Error&) {
        rethrow_with_context(fmt::format("stream {}", stream));
      }
    }
  }
  return outputs;
}

std::vector<Tensors> Batcher::run_as_batch(const Group& group) const {
  const Tensors& first = *group[0];
  const int64_t count = std::ssize(group);
  for (const size_t guess : {0, 1}) {
    const std::optional<StackAxes> axes = guess_batch_axes(model_, first, guess);
    if (!axes || !agree_on_shared(group, *axes)) {
      continue;
    }
    const std::optional<StackAxes> output_axes =
        proofs_.get(model_.key_of(first) + std::to_string(guess) + std::to_string(count),
                    [&] { return prove_independence(model_, first, *axes, count); });
    if (!output_axes) {
      continue;
    }
    Tensors inputs(first.size());
    for (size_t index = 0; index < inputs.size(); ++index) {
      inputs[index] = stack_input(group, index, (*axes)[index]);
    }
    Tensors outputs;
    try {
      outputs = model_.executable().run(inputs);
    } catch (const InvalidInput&) {
      return {};  // One by one, the error tells whose frame it is.
    }
    std::vector<Tensors> parts(count, Tensors(outputs.size()));
    for (size_t position = 0; position < parts.size(); ++position) {
      for (size_t index = 0; index < outputs.size(); ++index) {
        parts[position][index] =
            part_of_output(outputs[index], (*output_axes)[index], position, count);
      }
    }
    return parts;
  }
  return {};
}

}  // namespace lamina
