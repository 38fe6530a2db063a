#include "api/feeds.h"

#include <fmt/format.h>

#include <algorithm>

#include "base/elements.h"
#include "base/error.h"
#include "base/remote.h"
#include "base/shape.h"

namespace lamina {
namespace {

bool fits(const ValueInfo& input, const Shape& shape) {
  return !input.shape ||
         std::ranges::equal(*input.shape, shape, [](const Dimension& axis, int64_t size) {
           return axis.size.value_or(size) == size;
         });
}

/// The two usual slips with images.
std::string_view advice(const ValueInfo& input, Shape shape) {
  const bool lacks_batch = shape.size() + 1 == input.shape->size();
  if (lacks_batch) {
    shape.insert(shape.begin(), 1);
    if (fits(input, shape)) {
      return "; add a batch axis in front";
    }
  }
  if (shape.size() == 4) {
    std::rotate(shape.begin() + 1, shape.end() - 1, shape.end());
    if (fits(input, shape)) {
      return lacks_batch ? "; move the channels first and add a batch axis in front"
                         : "; move the channels to axis 1";
    }
  }
  return "";
}

void check_tensor(const TensorView& feed, const ValueInfo& input) {
  // A texture of floats also serves as pixels.
  const DType dtype = feed.place() == Place::texture ? DType::uint8 : feed.dtype();
  if (dtype != input.dtype && input.dtype != DType::undefined) {
    fail<InvalidInput>("the input \"{}\" must be {}, not {}; convert it first", input.name,
                       name_of(input.dtype), name_of(feed.dtype()));
  }
  check_input_shape(input, feed.shape());
  check_address(feed, input.name);
}

void check_sequence(const TensorView& feed, const ValueInfo& input) {
  if (feed.dtype() != DType::sequence) {
    fail<InvalidInput>("the input \"{}\" must be a sequence of {} tensors", input.name,
                       name_of(input.dtype));
  }
  // Files give the items a shape as a hint: ONNX's own tests feed others.
  const ValueInfo item{input.name, input.dtype};
  for (int64_t index = 0; index < element_count(feed.shape()); ++index) {
    check_tensor(static_cast<const Tensor*>(feed.data())[index], item);
  }
}

}  // namespace

template <class T>
void check_names(const Named<T>& given, std::span<const ValueInfo> values, std::string_view kind) {
  for (const auto& [name, value] : given) {
    if (std::ranges::find(values, name, &ValueInfo::name) == values.end()) {
      std::vector<std::string> names;
      for (const ValueInfo& known : values) {
        names.push_back(fmt::format("\"{}\"", known.name));
      }
      fail<InvalidInput>("the model has no {} \"{}\"; it has {}", kind, name,
                         names.empty() ? "none" : fmt::to_string(fmt::join(names, ", ")));
    }
    if (given.find(name) != &value) {
      fail<InvalidInput>("the {} \"{}\" is given twice", kind, name);
    }
  }
}

template void check_names(const Feeds&, std::span<const ValueInfo>, std::string_view);
template void check_names(const Named<Shape>&, std::span<const ValueInfo>, std::string_view);

std::string declared_shape(const ValueInfo& value) {
  if (!value.shape) {
    return "of any shape";
  }
  std::vector<std::string> axes;
  for (const Dimension& axis : *value.shape) {
    axes.push_back(axis.size ? std::to_string(*axis.size) : axis.name.empty() ? "?" : axis.name);
  }
  return fmt::format("[{}]", fmt::join(axes, ","));
}

std::optional<Shape> fixed_shape(const ValueInfo& input) {
  if (!input.shape) {
    return std::nullopt;
  }
  Shape shape;
  for (const Dimension& axis : *input.shape) {
    if (!axis.size) {
      return std::nullopt;
    }
    shape.push_back(*axis.size);
  }
  return shape;
}

void check_input_shape(const ValueInfo& input, const Shape& shape) {
  if (!fits(input, shape)) {
    fail<InvalidInput>("the input \"{}\" must have the shape {}, not {}{}", input.name,
                       declared_shape(input), to_string(shape), advice(input, shape));
  }
}

void check_address(const TensorView& view, std::string_view name) {
  if (view.place() != Place::host) {
    return;
  }
  if (view.dtype() == DType::undefined ||
      (view.data() == nullptr && element_count(view.shape()) > 0)) {
    fail<InvalidInput>("the view of \"{}\" points at nothing", name);
  }
  if (reinterpret_cast<std::uintptr_t>(view.data()) % size_of(view.dtype()) != 0) {
    fail<InvalidInput>("the memory of \"{}\" is not aligned for {}", name, name_of(view.dtype()));
  }
}

const TensorView& find_feed(const Feeds& feeds, const ValueInfo& input) {
  const TensorView* feed = feeds.find(input.name);
  const bool is_absent = feed == nullptr || feed->dtype() == DType::undefined;
  if (is_absent && input.optional) {
    static const TensorView nothing;
    return nothing;
  }
  if (is_absent) {
    fail<InvalidInput>("the input \"{}\" is missing; it takes {}{} {}", input.name,
                       input.sequence ? "a sequence of " : "", name_of(input.dtype),
                       declared_shape(input));
  }
  if (input.sequence) {
    check_sequence(*feed, input);
  } else {
    check_tensor(*feed, input);
  }
  return *feed;
}

std::vector<Tensor> gather_feeds(const Feeds& feeds, std::span<const ValueInfo> inputs) {
  check_names(feeds, inputs, "input");
  std::vector<Tensor> tensors;
  tensors.reserve(inputs.size());
  for (const ValueInfo& input : inputs) {
    const TensorView& feed = find_feed(feeds, input);
    if (feed.place() != Place::host) {
      tensors.push_back(Remote::tensor(feed.dtype(), feed.shape(), Remote::of(feed)));
      continue;
    }
    const bool usable = is_dense(feed.shape(), feed.strides()) && feed.data() != nullptr;
    tensors.push_back(usable ? borrow(feed.dtype(), feed.shape(), feed.data()) : feed.copy());
  }
  return tensors;
}

}  // namespace lamina
