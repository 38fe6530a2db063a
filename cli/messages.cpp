#include "messages.h"

namespace lamina::cli {

std::string join(const std::vector<std::string>& parts, std::string_view separator) {
  std::string text;
  for (const std::string& part : parts) {
    text.append(&part == parts.data() ? "" : separator).append(part);
  }
  return text;
}

std::string describe(const ValueInfo& value) {
  std::string text = fmt::format("\"{}\" {}", value.name, name_of(value.dtype));
  if (!value.shape) {
    return text;
  }
  std::vector<std::string> axes;
  for (const Dimension& axis : *value.shape) {
    axes.push_back(axis.size ? std::to_string(*axis.size) : axis.name.empty() ? "?" : axis.name);
  }
  return fmt::format("{} [{}]", text, join(axes, ","));
}

std::string describe(const Shape& shape) {
  std::vector<std::string> axes;
  for (const std::int64_t size : shape) {
    axes.push_back(std::to_string(size));
  }
  return fmt::format("[{}]", join(axes, ","));
}

std::string names_of(const std::vector<ValueInfo>& values) {
  std::vector<std::string> names;
  names.reserve(values.size());
  for (const ValueInfo& value : values) {
    names.push_back(fmt::format("\"{}\"", value.name));
  }
  return names.empty() ? "none" : join(names, ", ");
}

ValueInfo info_of(const std::string& name, const Tensor& tensor) {
  std::vector<Dimension> axes;
  for (const std::int64_t size : tensor.shape()) {
    axes.push_back({size});
  }
  return {name, tensor.dtype(), axes};
}

}  // namespace lamina::cli
