// The format of scales.json. docs/int16.md describes it.

#include "lamina/scales.h"

#include <cmath>
#include <nlohmann/json.hpp>
#include <set>

#include "api/integers.h"
#include "base/error.h"
#include "inspect/json.h"

namespace lamina {
namespace {

constexpr std::string_view kScalesFormat = "lamina scales";
constexpr int kScalesVersion = 1;

/// Sorted, since an ordered object takes quadratic time to fill.
using ParsedJson = nlohmann::json;

double number_in(const ParsedJson& value, std::string_view what) {
  if (!value.is_number()) {
    fail<InvalidInput>("scales: {} must be a number, and is {}", what, value.type_name());
  }
  return value.get<double>();
}

Named<double> numbers_in(const ParsedJson& object, std::string_view key, std::string_view noun) {
  if (!object.is_object()) {
    fail<InvalidInput>("scales: {} must be an object of names and numbers", key);
  }
  Named<double> numbers;
  for (const auto& [name, value] : object.items()) {
    numbers.add(name, number_in(value, fmt::format("the {} of \"{}\"", noun, name)));
  }
  return numbers;
}

ParsedJson parse_scales(std::string_view text) {
  // The parser would keep the last of two keys, and has no limit on nesting.
  std::vector<std::set<std::string>> keys;
  const auto check = [&](int depth, ParsedJson::parse_event_t event, const ParsedJson& parsed) {
    if (depth > 2) {
      throw InvalidInput("scales: this is no file of scales, since it is nested too deeply");
    }
    if (event == ParsedJson::parse_event_t::object_start) {
      keys.emplace_back();
    } else if (event == ParsedJson::parse_event_t::object_end) {
      keys.pop_back();
    } else if (event == ParsedJson::parse_event_t::key && !keys.back().insert(parsed).second) {
      fail<InvalidInput>("scales: {} is given twice", parsed.dump());
    }
    return true;
  };
  try {
    return ParsedJson::parse(text, check);
  } catch (const ParsedJson::exception& error) {
    const std::string_view message = error.what();
    fail<InvalidInput>("scales: this is not JSON in UTF-8: {}",
                       message.substr(message.find(' ') + 1));
  }
}

}  // namespace

void check_scales(const Scales& scales) {
  // Far beyond any use, and near enough that products of scales stay numbers.
  constexpr double kLimit = 1e35;
  for (const auto& [name, scale] : scales.inputs) {
    if (!std::isfinite(scale) || scale <= 0) {
      fail<InvalidInput>("scales: the scale of \"{}\" must be finite and above zero, not {}", name,
                         scale);
    }
    if (scale > kLimit || scale < 1 / kLimit) {
      fail<InvalidInput>("scales: the scale of \"{}\" must be from {} to {}, not {}", name,
                         1 / kLimit, kLimit, scale);
    }
    if (scales.inputs.find(name) != &scale) {
      fail<InvalidInput>("scales: \"{}\" is given twice", name);
    }
  }
  for (const auto& [name, range] : scales.ranges) {
    if (!(range >= 0 && range <= std::numeric_limits<float>::max())) {
      fail<InvalidInput>("scales: the range of \"{}\" must be a float32 from zero up, not {}", name,
                         range);
    }
  }
  if (!(scales.headroom >= 1 && scales.headroom <= 1024)) {
    fail<InvalidInput>("scales: the headroom must be from 1 to 1024, not {}", scales.headroom);
  }
  if (!(scales.pwl_error > 0 && scales.pwl_error <= 0.5)) {
    fail<InvalidInput>("scales: pwl_error must be above 0 and at most 0.5, not {}",
                       scales.pwl_error);
  }
}

Scales Scales::from_json(std::string_view text) {
  const ParsedJson json = parse_scales(text);
  Scales scales;
  if (!json.is_object() || !json.value("format", ParsedJson()).is_string()) {
    scales.inputs = numbers_in(json, "the file", "scale");
    check_scales(scales);
    return scales;
  }
  if (json["format"] != kScalesFormat) {
    fail<InvalidInput>("scales: the format is {}, not \"{}\"", json["format"].dump(),
                       kScalesFormat);
  }
  if (const ParsedJson version = json.value("version", ParsedJson()); version != kScalesVersion) {
    fail<InvalidInput>("scales: the version is {}, and this release reads version {}",
                       version.dump(), kScalesVersion);
  }
  for (const auto& [key, value] : json.items()) {
    if (key == "inputs") {
      scales.inputs = numbers_in(value, key, "scale");
    } else if (key == "ranges") {
      scales.ranges = numbers_in(value, key, "range");
    } else if (key == "headroom") {
      scales.headroom = number_in(value, key);
    } else if (key == "pwl_error") {
      scales.pwl_error = number_in(value, key);
    } else if (key == "model" && value.is_string()) {
      scales.model = value.get<std::string>();
    } else if (key != "format" && key != "version") {
      fail<InvalidInput>("scales: the key \"{}\" is unknown, or has a value of the wrong type",
                         key);
    }
  }
  check_scales(scales);
  return scales;
}

std::string Scales::to_json() const {
  const auto object_of = [](const Named<double>& numbers) {
    return Json::object_t(numbers.begin(), numbers.end());
  };
  return dump({{"format", kScalesFormat},
               {"version", kScalesVersion},
               {"model", model},
               {"headroom", headroom},
               {"pwl_error", pwl_error},
               {"inputs", object_of(inputs)},
               {"ranges", object_of(ranges)}}) +
         "\n";
}

}  // namespace lamina
