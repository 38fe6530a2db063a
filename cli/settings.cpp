#include "settings.h"

#include <algorithm>
#include <utility>

#include "files.h"
#include "images.h"
#include "inputs.h"
#include "messages.h"
#include "text.h"

namespace lamina::cli {
namespace {

using Pair = std::pair<std::string, std::string>;

Pair cut_at(const std::string& argument, std::size_t equals, std::string_view flag,
            std::string_view form) {
  if (equals == std::string::npos || equals == 0 || equals + 1 == argument.size()) {
    refuse("{} takes {}, not \"{}\"", flag, form, argument);
  }
  return {argument.substr(0, equals), argument.substr(equals + 1)};
}

template <class T>
Tensor listed(const std::vector<T>& numbers, bool is_list) {
  Tensor tensor(dtype_of<T>(), is_list ? Shape{std::ssize(numbers)} : Shape());
  std::ranges::copy(numbers, tensor.data<T>());
  return tensor;
}

/// No tensor unless the text is true, false or numbers. Whole ones keep all 64 bits.
Tensor numbers_in(const std::string& text) {
  const std::string word = lower_case(text);
  if (word == "true" || word == "false") {
    return Constant(word == "true").value;
  }
  const bool is_list = text.find_first_of(",[(") != std::string::npos;
  if (const auto integers = parse_integers(text)) {
    return listed(*integers, is_list);
  }
  const auto numbers = parse_numbers(text);
  return numbers ? listed(*numbers, is_list) : Tensor();
}

/// Names and paths may both hold '=', so the value is the first rest that can be one.
void add_constant(const std::string& argument, Options& options) {
  cut_at(argument, argument.find('='), "--set", "NAME=VALUE");
  for (std::size_t equals = argument.find('='); equals != std::string::npos;
       equals = argument.find('=', equals + 1)) {
    const std::string value = argument.substr(equals + 1);
    Constant constant(numbers_in(value));
    if (!constant.value && is_present(value)) {
      const std::string bytes = read_file(value);
      constant.value = about_file(value, [&] { return decode_array(bytes); });
    }
    if (constant.value) {
      constant.untyped = true;
      options.constants.add(argument.substr(0, equals), std::move(constant));
      return;
    }
  }
  refuse(
      "--set {}: the value must be a number, a list such as 0.5,1, true, false, or a .npy file "
      "that exists",
      argument);
}

Scales scales_of(const std::vector<std::string>& arguments) {
  if (arguments.size() == 1 &&
      (is_present(arguments[0]) || arguments[0].find('=') == std::string::npos)) {
    const std::string text = read_file(arguments[0]);
    return about_file(arguments[0], [&] { return Scales::from_json(text); });
  }
  Scales scales;
  for (const std::string& argument : arguments) {
    auto [name, text] =
        cut_at(argument, argument.rfind('='), "--scales", "one file, or NAME=SCALE for each input");
    const std::vector<double> numbers = parse_numbers(text).value_or(std::vector<double>());
    if (numbers.size() != 1) {
      refuse("--scales: the scale of \"{}\" must be a finite number, not \"{}\"", name, text);
    }
    scales.inputs.add(std::move(name), numbers[0]);
  }
  return scales;
}

void set_limit(const std::string& argument, Limits& limits) {
  const auto [name, text] = cut_at(argument, argument.find('='), "--limits", "NAME=N");
  const std::vector<double> numbers = parse_numbers(text).value_or(std::vector<double>());
  if (numbers.size() != 1 || numbers[0] < 1 || numbers[0] >= 0x1p63) {
    refuse("--limits: {} takes a number from 1 up, such as 2e9, not \"{}\"", name, text);
  }
  const auto limit = static_cast<std::int64_t>(numbers[0]);
  if (name == "tensor_bytes") {
    limits.tensor_bytes = limit;
  } else if (name == "memory_bytes") {
    limits.memory_bytes = limit;
  } else if (name == "nodes") {
    limits.nodes = limit;
  } else if (name == "loop_trips") {
    limits.loop_trips = limit;
  } else {
    refuse("--limits has no \"{}\", only tensor_bytes, memory_bytes, nodes and loop_trips", name);
  }
}

}  // namespace

void apply_settings(const Settings& settings, Options& options) {
  for (const std::string& argument : settings.limits) {
    set_limit(argument, options.limits);
  }
  options.scales = scales_of(settings.scales);
  for (const std::string& argument : settings.constants) {
    add_constant(argument, options);
  }
  for (const std::string& argument : settings.images) {
    add_image(argument, options.images);
  }
  for (const std::string& argument : settings.state) {
    auto [output, input] = cut_at(argument, argument.find('='), "--state", "OUTPUT=INPUT");
    options.state.add(std::move(output), std::move(input));
  }
  for (const std::string& argument : settings.context) {
    auto [name, text] = cut_at(argument, argument.rfind('='), "--context", "NAME=N");
    const Shape samples = parse_sizes(text).value_or(Shape());
    if (samples.size() != 1) {
      refuse("--context takes a number of samples, such as {}=64, not \"{}\"", name, argument);
    }
    options.context.add(std::move(name), samples[0]);
  }
}

}  // namespace lamina::cli
