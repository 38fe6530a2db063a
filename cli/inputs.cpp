#include "inputs.h"

#include <algorithm>
#include <map>
#include <random>

#include "elements.h"
#include "files.h"
#include "messages.h"
#include "npy.h"
#include "picture/codecs.h"
#include "text.h"

namespace lamina::cli {
namespace {

/// Matches each `[NAME=]VALUE` to an input, or to what `kind` says. `is_value` tells whether text
/// can be a value.
Named<std::string> assign(std::string_view flag, const std::vector<std::string>& arguments,
                          const std::vector<ValueInfo>& inputs,
                          bool (*is_value)(const std::string&), std::string_view kind = "input") {
  Named<std::string> assigned;
  std::vector<std::string> unnamed;
  for (const std::string& argument : arguments) {
    const ValueInfo* input = named_input(argument, inputs);
    const std::string value = input != nullptr ? argument.substr(input->name.size() + 1) : "";
    const std::size_t equals = argument.find('=');
    if (input != nullptr && (is_value(value) || !is_value(argument))) {
      if (assigned.find(input->name) != nullptr) {
        refuse("{} names the {} \"{}\" twice", flag, kind, input->name);
      }
      assigned.add(input->name, value);
    } else if (equals != std::string::npos && !is_value(argument) &&
               is_value(argument.substr(equals + 1))) {
      refuse("{} {}: the model has no {} \"{}\"; it has {}", flag, argument, kind,
             argument.substr(0, equals), names_of(inputs));
    } else {
      unnamed.push_back(argument);
    }
  }
  auto next = unnamed.begin();
  for (const ValueInfo& input : inputs) {
    if (next != unnamed.end() && assigned.find(input.name) == nullptr) {
      assigned.add(input.name, *next++);
    }
  }
  if (next != unnamed.end()) {
    refuse("{} {}: no {} is left for it; the model has {}", flag, *next, kind, names_of(inputs));
  }
  return assigned;
}

bool is_picture(std::string_view bytes) {
  return is_png(bytes) || is_jpeg(bytes);
}

Tensor decode_file(const std::string& path, std::string_view bytes, const ValueInfo& input,
                   const PictureOptions& options) {
  return about_file(path, [&] {
    if (is_picture(bytes)) {
      return to_tensor(is_png(bytes) ? decode_png(bytes) : decode_jpeg(bytes), input, options);
    }
    Tensor tensor = decode_array(bytes);
    if (const DType stored = tensor.dtype(); stored != input.dtype) {
      tensor = convert(tensor, input.dtype);
      remark("converted \"{}\" from {} to {}", path, name_of(stored), name_of(input.dtype));
    }
    return tensor;
  });
}

Tensor decode_sound(const std::string& path, std::string bytes, const ValueInfo& input,
                    const SoundOptions& options, std::optional<int>& rate) {
  return about_file(path, [&] {
    Sound sound = decode_wav(std::move(bytes), path);
    const int own = options.rate.value_or(sound.rate);
    if (rate.value_or(own) != own) {
      refuse("it has {} samples a second, and another input {}; --rate would convert them", own,
             *rate);
    }
    rate = own;
    return sound_to_tensor(std::move(sound), path, input, options);
  });
}

/// The sizes that the known shapes give to named axes, so that a mask follows its tokens.
std::map<std::string, std::int64_t> named_sizes(const std::vector<ValueInfo>& inputs,
                                                const Named<Shape>& shapes) {
  std::map<std::string, std::int64_t> sizes;
  for (const ValueInfo& input : inputs) {
    const Shape* shape = shapes.find(input.name);
    if (shape != nullptr && input.shape && input.shape->size() == shape->size()) {
      for (std::size_t axis = 0; axis < shape->size(); ++axis) {
        sizes.emplace((*input.shape)[axis].name, (*shape)[axis]);
      }
    }
  }
  sizes.erase("");
  return sizes;
}

Shape default_shape(const ValueInfo& input, const std::map<std::string, std::int64_t>& sizes) {
  Shape shape;
  std::vector<std::string> pattern;
  for (const Dimension& axis : input.shape.value_or(std::vector<Dimension>())) {
    std::optional<std::int64_t> size = axis.size;
    if (!size && sizes.contains(axis.name)) {
      size = sizes.at(axis.name);
    } else if (!size && pattern.empty()) {
      size = 1;
    }
    if (size) {
      shape.push_back(*size);
    }
    pattern.push_back(size ? std::to_string(*size) : "SIZE");
  }
  if (!input.shape || shape.size() < pattern.size()) {
    refuse("the model leaves the size of {} open; give it with --shape {}={}, or a file with -i",
           describe(input), input.name, input.shape ? join(pattern, "x") : "SIZExSIZE...");
  }
  return shape;
}

/// A file only has to declare a size, so an input that is made up is held to the session's limits.
/// Gives its bytes.
double check_size(const ValueInfo& input, const Shape& shape, const Limits& limits,
                  double earlier_bytes) {
  auto bytes = static_cast<double>(size_of(input.dtype));
  for (const std::int64_t size : shape) {
    bytes *= static_cast<double>(size);
  }
  const auto check = [&](double needed, const char* name, std::optional<std::int64_t> limit) {
    if (limit && needed > static_cast<double>(*limit)) {
      throw DeviceError(fmt::format(
          "out of memory: the input \"{}\" {} needs {:.0f} bytes, and the limit {} is {}",
          input.name, describe(shape), bytes, name, *limit));
    }
  };
  check(bytes, "tensor_bytes", limits.tensor_bytes);
  check(earlier_bytes + bytes, "memory_bytes", limits.memory_bytes);
  return bytes;
}

/// Integers are 0 or 1, which suit an index, a token and a mask alike. Bytes are likely pixels.
Tensor random_tensor(DType dtype, const Shape& shape, std::mt19937_64& generator) {
  const Tensor tensor(dtype, shape);
  std::normal_distribution<double> normal;
  const std::uint64_t choices = dtype == DType::uint8 ? 256 : 2;
  for (std::int64_t index = 0; index < tensor.size(); ++index) {
    set_element(tensor, index, is_floating(dtype) ? normal(generator) : generator() % choices);
  }
  return tensor;
}

}  // namespace

const ValueInfo* named_input(const std::string& argument, const std::vector<ValueInfo>& inputs) {
  const ValueInfo* found = nullptr;
  for (const ValueInfo& input : inputs) {
    if (argument.starts_with(input.name + "=") &&
        (found == nullptr || input.name.size() > found->name.size())) {
      found = &input;
    }
  }
  return found;
}

Named<Shape> given_shapes(const InputOptions& options, const std::vector<ValueInfo>& inputs) {
  const auto is_shape = [](const std::string& text) { return parse_sizes(text).has_value(); };
  Named<Shape> shapes;
  for (const auto& [name, text] : assign("--shape", options.shapes, inputs, is_shape)) {
    if (!is_shape(text)) {
      refuse("--shape: \"{}\" is not a shape; write it like {}=1x3x224x224", text, name);
    }
    shapes.add(name, *parse_sizes(text));
  }
  return shapes;
}

std::vector<std::vector<std::string>> group_files(const std::vector<std::string>& files,
                                                  const std::vector<ValueInfo>& needed,
                                                  const std::vector<ValueInfo>& inputs) {
  const auto is_needed = [&](const ValueInfo* input) {
    return input == nullptr || std::ranges::count(needed, input->name, &ValueInfo::name) > 0;
  };
  const auto count =
      std::max<std::int64_t>(std::ranges::count(needed, false, &ValueInfo::optional), 1);
  // Each input's files, in order. Those without a name are dealt out to the other inputs.
  std::map<const ValueInfo*, std::vector<std::string>> lists;
  for (const std::string& file : files) {
    lists[named_input(file, inputs)].push_back(file);
  }
  const auto named = std::ranges::count_if(
      lists, [&](auto& it) { return it.first != nullptr && is_needed(it.first); });
  std::vector<std::vector<std::string>> groups(1);
  for (const auto& [input, list] : lists) {
    const std::size_t together = input == nullptr ? std::max<std::int64_t>(count - named, 1) : 1;
    for (std::size_t index = 0; index < list.size(); ++index) {
      groups.resize(std::max(groups.size(), index / together + 1));
      groups[index / together].push_back(list[index]);
    }
  }
  return groups;
}

LoadedInputs load_inputs(const std::vector<ValueInfo>& inputs, const InputOptions& options,
                         const PictureOptions& picture_options, Missing missing,
                         const Limits& limits) {
  const Named<std::string> paths =
      assign("-i", options.files, inputs, [](const std::string& text) { return is_present(text); });
  Named<Shape> shapes = given_shapes(options, inputs);
  Named<Tensor> tensors;
  bool has_picture = false;
  std::optional<int> rate;
  for (const ValueInfo& input : inputs) {
    const std::string* path = paths.find(input.name);
    if (input.sequence && (path != nullptr || !input.optional)) {
      throw Unsupported(fmt::format(
          "the input \"{}\" is a sequence, which only Python and C++ can feed", input.name));
    }
    if (path != nullptr) {
      std::string bytes = read_file(*path);
      has_picture = has_picture || is_picture(bytes);
      tensors.add(input.name,
                  is_wav(bytes) ? decode_sound(*path, std::move(bytes), input, options.sound, rate)
                                : decode_file(*path, bytes, input, picture_options));
      const Shape& shape = tensors.at(input.name).shape();
      if (shapes.find(input.name) == nullptr) {
        shapes.add(input.name, shape);
      } else if (shapes.at(input.name) != shape) {
        refuse("\"{}\" has the shape {}, but --shape says {}", *path, describe(shape),
               describe(shapes.at(input.name)));
      }
    } else if (missing == Missing::refused && !input.optional) {
      refuse("the input {} needs a file: add -i {}=FILE", describe(input), input.name);
    }
  }

  const std::map<std::string, std::int64_t> sizes = named_sizes(inputs, shapes);
  std::mt19937_64 generator(options.seed);
  double made_up_bytes = 0;
  for (const ValueInfo& input : inputs) {
    const Shape* given = shapes.find(input.name);
    const bool is_wanted = !input.optional || (given != nullptr && missing == Missing::random);
    if (is_wanted && tensors.find(input.name) == nullptr) {
      const Shape shape = given != nullptr ? *given : default_shape(input, sizes);
      made_up_bytes += check_size(input, shape, limits, made_up_bytes);
      tensors.add(input.name, random_tensor(input.dtype, shape, generator));
    }
  }
  return {std::move(tensors), has_picture, rate};
}

Named<Tensor> load_expected(const std::vector<ValueInfo>& outputs,
                            const std::vector<std::string>& files) {
  const auto is_file = [](const std::string& text) { return is_present(text); };
  Named<Tensor> tensors;
  for (const auto& [name, path] : assign("--expect", files, outputs, is_file, "output")) {
    const std::string bytes = read_file(path);
    tensors.add(name, about_file(path, [&] {
                  if (is_picture(bytes) || is_wav(bytes)) {
                    refuse("--expect takes a .npy or .pb file");
                  }
                  return decode_array(bytes);
                }));
  }
  return tensors;
}

/// A `TensorProto` has no signature, so it is what remains when no other format matches.
Tensor decode_array(std::string_view bytes) {
  if (bytes.empty()) {
    refuse("the file is empty");
  }
  if (bytes.starts_with("PK\3\4")) {
    refuse("it is a zip archive, such as .npz or .pt; save the one array with numpy.save");
  }
  if (is_compressed_sound(bytes)) {
    refuse("it is compressed sound, such as MP3, FLAC or Ogg; convert it to WAV");
  }
  if (is_npy(bytes)) {
    return decode_npy(bytes);
  }
  try {
    return Tensor::from_proto(bytes.data(), bytes.size());
  } catch (const InvalidInput& error) {
    refuse("it is not .npy, PNG, JPEG or WAV, so it was read as .pb: {}", error.what());
  }
}

Feeds feeds_of(const Named<Tensor>& tensors) {
  Feeds feeds;
  for (const auto& [name, tensor] : tensors) {
    feeds.add(name, tensor);
  }
  return feeds;
}

}  // namespace lamina::cli
