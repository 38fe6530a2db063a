#include "figures.h"

#include "messages.h"

namespace lamina::cli {

std::string dump(const Json& json) {
  return json.dump(2, ' ', false, Json::error_handler_t::replace);
}

void print_json(const Json& json) {
  fmt::print("{}\n", dump(json));
}

std::string text_of(const Json& json) {
  return json.is_string() ? json.get<std::string>() : json.is_null() ? "?" : json.dump();
}

std::string join_texts(const Json& array, std::string_view separator) {
  std::vector<std::string> parts;
  for (const Json& part : array) {
    parts.push_back(text_of(part));
  }
  return join(parts, separator);
}

std::string shape_of(const Json& value) {
  const Json& shape = value.at("shape");
  return shape.is_null() ? "unknown shape" : fmt::format("[{}]", join_texts(shape, ","));
}

std::string with_prefix(double amount, std::string_view unit) {
  std::string_view prefixes = " kMGT";
  for (; amount >= 999.5 && prefixes.size() > 1; prefixes.remove_prefix(1)) {
    amount /= 1000;
  }
  return fmt::format("{:.3g} {}{}", amount, prefixes.substr(0, prefixes[0] == ' ' ? 0 : 1), unit);
}

std::string milliseconds(double time) {
  return fmt::format("{:.3f} ms", time);
}

std::string counted(std::size_t count, std::string_view noun) {
  return fmt::format("{} {}{}", count, noun, count == 1 ? "" : "s");
}

}  // namespace lamina::cli
