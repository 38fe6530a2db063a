#include "messages.h"

#include <unistd.h>

namespace lamina::cli {
namespace {

std::string quoted_subject;

}  // namespace

RemarkSubject::RemarkSubject(std::string_view path) {
  quoted_subject = fmt::format("\"{}\"", path);
}

RemarkSubject::~RemarkSubject() {
  quoted_subject.clear();
}

void print_remark(std::string_view text) {
  const bool names_it = text.find(quoted_subject) != std::string_view::npos;
  const std::string line =
      names_it ? std::string(text) : fmt::format("{}: {}", quoted_subject, text);
  // On a terminal, the line may hold the progress.
  const char* erase = isatty(STDERR_FILENO) != 0 ? "\33[K" : "";
  std::fprintf(stderr, "%slamina: %s\n", erase, printable(line).c_str());
}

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
