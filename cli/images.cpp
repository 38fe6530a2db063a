#include "images.h"

#include <map>

#include "messages.h"
#include "text.h"

namespace lamina::cli {
namespace {

/// The values of each key.
using ImageFields = std::map<std::string, std::vector<std::string_view>>;

std::optional<double> number_or_quotient(std::string_view text) {
  const std::size_t slash = text.find('/');
  const auto above = parse_numbers(text.substr(0, slash));
  const auto below = parse_numbers(slash == std::string_view::npos ? "1" : text.substr(slash + 1));
  if (!above || !below || below->front() == 0) {
    return std::nullopt;
  }
  return above->front() / below->front();
}

/// Commas part both the keys and the values of a list, so a bare number continues the last key.
ImageFields image_fields(const std::vector<std::string_view>& parts) {
  ImageFields fields;
  std::vector<std::string_view>* last = nullptr;
  for (const std::string_view part : parts) {
    if (last != nullptr && number_or_quotient(part)) {
      last->push_back(part);
      continue;
    }
    const std::size_t equals = part.find('=');
    const auto [field, is_new] = fields.try_emplace(std::string(trim(part.substr(0, equals))));
    if (!is_new) {
      refuse("it has {} twice", field->first);
    }
    last = &field->second;
    if (equals != std::string_view::npos) {
      last->push_back(part.substr(equals + 1));
    }
  }
  return fields;
}

std::vector<float> image_numbers(const std::string& key,
                                 const std::vector<std::string_view>& values) {
  if (values.empty()) {
    refuse("{0} needs a value, as in {0}=2", key);
  }
  std::vector<float> numbers;
  for (const std::string_view text : values) {
    const std::optional<double> number = number_or_quotient(text);
    if (!number) {
      refuse("{} takes numbers such as 0.5 or 1/255, not \"{}\"", key, text);
    }
    numbers.push_back(static_cast<float>(*number));
  }
  return numbers;
}

void set_image_field(Image& image, const std::string& key,
                     const std::vector<std::string_view>& values) {
  if (key == "mean") {
    image.mean = image_numbers(key, values);
  } else if (key == "scale") {
    image.scale = image_numbers(key, values);
  } else if (key == "flip") {
    if (!values.empty()) {
      refuse("flip takes no value");
    }
    image.flip = true;
  } else if (key == "noise-std") {
    if (values.size() != 1) {
      refuse("noise-std takes one number");
    }
    image.noise_std = image_numbers(key, values)[0];
  } else if (key == "noise-size") {
    const auto size = values.size() == 1 ? parse_integers(values[0]) : std::nullopt;
    if (!size) {
      refuse("noise-size takes one whole number");
    }
    image.noise_size = size->front();
  } else {
    refuse("\"{}\" is none of mean, scale, flip, noise-std and noise-size", key);
  }
}

Image parse_image(std::string_view text) {
  const std::vector<std::string_view> parts = split(text, ",");
  Image image;
  image.format = lower_case(std::string(parts[0]));
  if (image.format == "gray") {
    image.format = "grey";
  }
  for (const auto& [key, values] : image_fields({parts.begin() + 1, parts.end()})) {
    set_image_field(image, key, values);
  }
  return image;
}

}  // namespace

void add_image(const std::string& argument, Named<Image>& images) {
  // A name may hold both '=' and ',', and a format holds neither.
  const std::size_t equals = argument.rfind('=', argument.find(',', argument.find('=')));
  if (equals == std::string::npos || equals == 0) {
    refuse("--image takes NAME=FORMAT and then its settings, as in x=bgra,scale=1/255, not \"{}\"",
           argument);
  }
  try {
    images.add(argument.substr(0, equals), parse_image(argument.substr(equals + 1)));
  } catch (const InvalidInput& error) {
    refuse("--image {}: {}", argument, error.what());
  }
}

}  // namespace lamina::cli
