#include "runtime/zero_state.h"

#include <algorithm>
#include <cctype>
#include <cstring>
#include <map>
#include <optional>

#include "base/elements.h"
#include "base/error.h"

namespace lamina {
namespace {

/// Open axes that have one size, because they share a name or their tensors look alike.
struct OpenSize {
  struct Place {
    size_t input;
    size_t axis;
  };

  std::vector<Place> places;
  /// What the name suggests.
  std::optional<int64_t> named;
  /// The likeliest first.
  std::vector<int64_t> candidates;
};

bool names_the_past(std::string name) {
  std::ranges::transform(name, name.begin(), [](unsigned char c) { return std::tolower(c); });
  const auto has = [&](std::string_view word) { return name.find(word) != std::string::npos; };
  // PyTorch calls any unnamed axis of "past" something like "past_dynamic_axes_1".
  return has("past") && !has("batch") && !has("dynamic_axes");
}

class ZeroStateSearch {
 public:
  ZeroStateSearch(const StreamModel& model, const Tensors& inputs)
      : model_(model), inputs_(inputs) {
    survey();
    list_open_sizes();
  }

  std::vector<Shape> solve() {
    if (open_.empty()) {
      return shapes_for({});
    }
    constexpr int kMostTrials = 128;
    Shape counts;
    counts.reserve(open_.size());
    for (const OpenSize& open : open_) {
      counts.push_back(std::ssize(open.candidates));
    }
    Shape choice(open_.size());
    Shape sizes(open_.size());
    int trials = 0;
    do {
      for (size_t index = 0; index < sizes.size(); ++index) {
        sizes[index] = open_[index].candidates[choice[index]];
      }
      if (const std::optional<Trial> trial = settle(sizes)) {
        refuse_ambiguity(sizes, *trial);
        return shapes_for(sizes);
      }
    } while (++trials < kMostTrials && next_index(choice, counts));
    fail<InvalidInput>(
        "no zeros for the state \"{}\" fit these inputs{}; if they are right, give "
        "the stream an initial state",
        name_of_state(open_[0]), first_error_);
  }

 private:
  struct Trial {
    /// What each open size came out as, or -1 if its axes disagree.
    Shape next;
    bool has_empty_result = false;
    /// The shape rules alone could not tell, so another frame may come out otherwise.
    bool depends_on_data = false;
  };

  const std::string& name_of_state(const OpenSize& open) const {
    return model_.inputs()[open.places[0].input].info.name;
  }

  /// Collects the sizes that the other inputs give to their open axes.
  void survey() {
    for (size_t index = 0; index < inputs_.size(); ++index) {
      const std::optional<std::vector<Dimension>>& declared = model_.inputs()[index].info.shape;
      const Tensor& input = inputs_[index];
      const bool given = input && input.dtype() != DType::sequence;
      for (size_t axis = 0; declared && axis < declared->size(); ++axis) {
        const Dimension& dimension = (*declared)[axis];
        if (!dimension.size && !dimension.name.empty()) {
          ++name_counts_[dimension.name];
          if (given) {
            named_sizes_.emplace(dimension.name, input.shape()[axis]);
          }
        }
      }
      for (size_t axis = 0; given && axis < input.shape().size(); ++axis) {
        if (!declared || !(*declared)[axis].size) {
          seen_sizes_.push_back(input.shape()[axis]);
        }
      }
    }
  }

  void list_open_sizes() {
    std::map<std::string, size_t> groups;
    for (size_t index = 0; index < inputs_.size(); ++index) {
      if (!needs_zeros(model_.inputs()[index], inputs_[index])) {
        continue;
      }
      const ValueInfo& info = model_.inputs()[index].info;
      if (!info.shape || info.dtype == DType::undefined) {
        fail<InvalidInput>(
            "the model does not declare the shape of the state \"{}\"; give the "
            "stream an initial state",
            info.name);
      }
      for (size_t axis = 0; axis < info.shape->size(); ++axis) {
        const auto& [size, name] = (*info.shape)[axis];
        if (size) {
          continue;
        }
        const std::string group =
            name_counts_[name] > 1 || names_the_past(name)
                ? name
                : fmt::format("{} of {}", axis, to_string(shape_with_open_axes(info, -1)));
        if (groups.emplace(group, open_.size()).second) {
          open_.push_back(open_size_named(name));
        }
        open_[groups[group]].places.push_back({index, axis});
      }
    }
  }

  OpenSize open_size_named(const std::string& name) const {
    OpenSize open;
    const auto add = [&](int64_t size) {
      if (std::ranges::count(open.candidates, size) == 0) {
        open.candidates.push_back(size);
      }
    };
    if (named_sizes_.contains(name)) {
      open.named = named_sizes_.at(name);
    } else if (names_the_past(name)) {
      open.named = 0;
    }
    // One comes before the inputs' sizes, since a batch of one broadcasts against any of them.
    add(open.named.value_or(1));
    add(1);
    add(0);
    std::ranges::for_each(seen_sizes_, add);
    return open;
  }

  std::vector<Shape> shapes_for(const Shape& sizes) const {
    std::vector<Shape> shapes(inputs_.size());
    for (size_t index = 0; index < shapes.size(); ++index) {
      if (needs_zeros(model_.inputs()[index], inputs_[index])) {
        shapes[index] = shape_with_open_axes(model_.inputs()[index].info, 0);
      }
    }
    for (size_t index = 0; index < sizes.size(); ++index) {
      for (const auto& [input, axis] : open_[index].places) {
        shapes[input][axis] = sizes[index];
      }
    }
    return shapes;
  }

  /// The outputs' shapes: by the shape rules if they can tell, else by a run.
  std::vector<Shape> output_shapes(const Shape& sizes, bool& depends_on_data) const {
    const std::vector<Shape> shapes = shapes_for(sizes);
    const auto inputs_with = [&](bool all_elements) {
      Tensors inputs = inputs_;
      for (size_t index = 0; index < inputs.size(); ++index) {
        const StreamInput& input = model_.inputs()[index];
        if (needs_zeros(input, inputs[index])) {
          inputs[index] = borrow(input.info.dtype, shapes[index], nullptr);
          if (all_elements || model_.is_setting(index, inputs[index])) {
            inputs[index] = zero_tensor(input.info.dtype, shapes[index]);
          }
        }
      }
      return inputs;
    };
    const Graph& graph = model_.graph();
    Facts facts = model_.first_facts(inputs_with(false));
    for (const Node& node : graph.nodes) {
      evaluate_if_known(node, facts);
    }
    depends_on_data = std::ranges::any_of(
        graph.outputs, [&](ValueId id) { return facts[id].dtype == DType::undefined; });
    const Tensors outputs =
        depends_on_data ? model_.executable().run(inputs_with(true)) : Tensors();
    std::vector<Shape> result(graph.outputs.size());
    for (size_t index = 0; index < result.size(); ++index) {
      result[index] = depends_on_data ? outputs[index].shape() : facts[graph.outputs[index]].shape;
    }
    return result;
  }

  std::optional<Trial> attempt(const Shape& sizes) {
    Trial trial;
    std::vector<Shape> outputs;
    try {
      outputs = output_shapes(sizes, trial.depends_on_data);
    } catch (const InvalidInput& error) {
      first_error_ = first_error_.empty() ? fmt::format(" ({})", error.what()) : first_error_;
      return std::nullopt;
    }
    for (size_t index = 0; index < outputs.size(); ++index) {
      trial.has_empty_result |= model_.is_result(index) && element_count(outputs[index]) == 0;
    }
    for (const OpenSize& open : open_) {
      std::optional<int64_t> next;
      for (const auto& [input, axis] : open.places) {
        const Shape& shape = outputs[model_.inputs()[input].output];
        const int64_t size = axis < shape.size() ? shape[axis] : -1;
        next = next.value_or(size) == size ? size : -1;
      }
      trial.next.push_back(next.value_or(-1));
    }
    return trial;
  }

  bool is_consistent(const Shape& sizes, const Trial& trial) const {
    for (size_t index = 0; index < sizes.size(); ++index) {
      const bool steady = trial.next[index] == sizes[index];
      const bool may_start_empty =
          open_[index].named == 0 || (trial.depends_on_data ? !steady || !trial.has_empty_result
                                                            : !steady && !trial.has_empty_result);
      if (sizes[index] > 0 ? !steady : !may_start_empty) {
        return false;
      }
    }
    return true;
  }

  /// Tries the sizes, and then those that they come out as: a buffer of fixed length tells it so.
  std::optional<Trial> settle(Shape& sizes) {
    std::optional<Trial> trial = attempt(sizes);
    if (!trial || is_consistent(sizes, *trial)) {
      return trial;
    }
    for (size_t index = 0; index < sizes.size(); ++index) {
      if (sizes[index] > 0 && trial->next[index] > 0) {
        sizes[index] = trial->next[index];
      }
    }
    trial = attempt(sizes);
    return trial && is_consistent(sizes, *trial) ? trial : std::nullopt;
  }

  void refuse_ambiguity(const Shape& sizes, const Trial& trial) {
    for (size_t index = 0; index < sizes.size(); ++index) {
      if (open_[index].named == sizes[index]) {
        continue;
      }
      Shape other = sizes;
      other[index] = sizes[index] > 0 ? 0 : std::max<int64_t>(trial.next[index], 1);
      if (const std::optional<Trial> rival = attempt(other);
          rival && is_consistent(other, *rival)) {
        fail<InvalidInput>(
            "axis {} of the state \"{}\" could start with the size 0 or {}; give the "
            "stream an initial state",
            open_[index].places[0].axis, name_of_state(open_[index]),
            std::max(sizes[index], other[index]));
      }
    }
  }

  const StreamModel& model_;
  const Tensors& inputs_;
  std::map<std::string, int> name_counts_;
  std::map<std::string, int64_t> named_sizes_;
  std::vector<int64_t> seen_sizes_;
  std::vector<OpenSize> open_;
  std::string first_error_;
};

}  // namespace

Tensor zero_tensor(DType dtype, Shape shape) {
  Tensor tensor(dtype, std::move(shape));
  std::memset(tensor.data(), 0, tensor.bytes());
  return tensor;
}

Shape shape_with_open_axes(const ValueInfo& value, int64_t size) {
  Shape shape;
  for (size_t axis = 0; value.shape && axis < value.shape->size(); ++axis) {
    shape.push_back((*value.shape)[axis].size.value_or(size));
  }
  return shape;
}

bool needs_zeros(const StreamInput& input, const Tensor& tensor) {
  return !tensor && input.is_state() && !input.info.optional && !input.info.sequence;
}

std::vector<Shape> zero_state_shapes(const StreamModel& model, const Tensors& inputs) {
  return ZeroStateSearch(model, inputs).solve();
}

}  // namespace lamina
