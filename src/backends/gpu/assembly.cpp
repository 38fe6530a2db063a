#include "backends/gpu/assembly.h"

#include <fmt/format.h>

#include <algorithm>

#include "backends/gpu/kernel_files.h"
#include "base/error.h"

namespace lamina::gpu {
namespace {

std::string_view file_text(std::string_view name) {
  const auto found = std::ranges::find(kernel_files(), name, &KernelFile::name);
  if (found == kernel_files().end()) {
    fail<Error>("internal error: there is no kernel \"{}\"", name);
  }
  return found->text;
}

std::string with_includes(std::string_view file) {
  constexpr std::string_view kStart = "#include \"";
  constexpr std::string_view kEnd = ".kernel\"";
  std::string text(file);
  for (size_t start = 0; (start = text.find(kStart, start)) != std::string::npos;) {
    const size_t name = start + kStart.size();
    const size_t end = text.find(kEnd, name);
    text.replace(start, end + kEnd.size() - start, file_text(text.substr(name, end - name)));
  }
  return text;
}

size_t closing_brace(std::string_view text, size_t opening) {
  size_t place = opening;
  for (int depth = 1; depth > 0;) {
    place = text.find_first_of("{}", place + 1);
    depth += text.at(place) == '{' ? 1 : -1;
  }
  return place;
}

/// A count that the call does not define is in a part of the text that it does not use.
int64_t count_of(std::string_view word, const Call& call) {
  const auto found =
      std::ranges::find(call.numbers, word, &std::pair<std::string_view, int64_t>::first);
  return found != call.numbers.end()        ? found->second
         : word[0] >= '0' && word[0] <= '9' ? std::stoi(std::string(word))
                                            : 0;
}

std::string unroll(std::string_view text, const Call& call) {
  constexpr std::string_view kWord = "unrolled (";
  std::string result;
  for (size_t start = 0; (start = text.find(kWord)) != std::string_view::npos;) {
    const size_t name = start + kWord.size();
    const size_t less = text.find(" < ", name);
    const size_t opening = text.find(") {", less) + 2;
    const size_t closing = closing_brace(text, opening);
    const std::string body = unroll(text.substr(opening + 1, closing - opening), call);
    const int64_t count = count_of(text.substr(less + 3, opening - less - 5), call);
    result += text.substr(0, start);
    for (int64_t index = 0; index < count; ++index) {
      result += fmt::format("{{ const int {} = {};{}", text.substr(name, less - name), index, body);
    }
    text.remove_prefix(closing + 1);
  }
  return result.append(text);
}

}  // namespace

Assembly::Assembly(const Call& call, Dialect dialect)
    : call_(call), dialect_(dialect), slots_(assign_slots(call)), entry_(call.locals) {
  for (const auto& [name, value] : call.numbers) {
    head_ += fmt::format("#define {} {}\n", name, value);
  }
  for (size_t index = 0; index < slots_.size(); ++index) {
    head_ += write_accessors(slots_[index], index);
  }
  head_ += call.text;
  for (const Call::Parameter& parameter : call.parameters) {
    declare(parameter);
  }
  for (const Call::Argument& argument : call.arguments) {
    declare(
        {argument.name + "_start", false, false, {static_cast<int32_t>(argument.array.start())}});
  }
  parameters_.resize(round_up(std::ssize(parameters_), 4));
  if (parameters_.size() > KernelText::kMostParameters) {
    fail<DeviceError>("its kernel needs {} parameters, past the limit of {}", parameters_.size(),
                      KernelText::kMostParameters);
  }
  declare_interface();
}

void Assembly::declare(const Call::Parameter& parameter) {
  const auto& [name, is_real, is_list, words] = parameter;
  entry_ += fmt::format("{} {}", is_real ? "float" : "int", name);
  entry_ += is_list ? fmt::format("[{}];", words.size()) : "";
  for (size_t index = 0; index < words.size(); ++index) {
    const std::string word = fmt::format("PARAMETER({})", parameters_.size());
    entry_ += is_list ? fmt::format(" {}[{}]", name, index) : "";
    entry_ += is_real ? fmt::format(" = real_of_bits(to_word({}));", word) : " = " + word + ";";
    parameters_.push_back(words[index]);
  }
  entry_ += '\n';
}

void Assembly::declare_interface() {
  const std::string scratch = fmt::format("vec4 scratch[{}];\n", call_.shared_quads);
  std::string start = fmt::format("// {} threads\n", call_.threads);
  if (dialect_ == Dialect::opencl) {
    start += fmt::format(
        "typedef struct {{ int words[{}]; }} Parameters;\n"
        "__kernel __attribute__((reqd_work_group_size(THREADS, 1, 1))) void run(",
        parameters_.size());
    for (size_t index = 0; index < slots_.size(); ++index) {
      start += fmt::format("__global {}{}* words{}, ", slots_[index].is_written ? "" : "const ",
                           item_type(slots_[index]), index);
    }
    start += "Parameters parameters) {\n";
    start += call_.shared_quads > 0 ? "__local " + scratch : "";
  } else if (dialect_ == Dialect::cuda) {
    start += fmt::format(
        "// {} quads shared\n"
        "struct Parameters {{ int words[{}]; }};\n"
        "extern \"C\" __global__ void __launch_bounds__(THREADS, RESIDENT_GROUPS) run(",
        call_.shared_quads, parameters_.size());
    for (size_t index = 0; index < slots_.size(); ++index) {
      start += fmt::format("{}{}* __restrict__ words{}, ", slots_[index].is_written ? "" : "const ",
                           item_type(slots_[index]), index);
    }
    start += "const Parameters parameters) {\n";
  } else {
    for (size_t index = 0; index < slots_.size(); ++index) {
      const Slot& slot = slots_[index];
      start += fmt::format(
          "layout(std430, binding = {0}) {1}buffer Buffer{0} {{ {2} words{0}[]; }};\n", index,
          !slot.is_written ? "readonly "
          : !slot.is_read  ? "writeonly "
                           : "",
          item_type(slot));
    }
    const std::string list = fmt::format("ivec4 parameters[{}];", parameters_.size() / 4);
    start += dialect_ == Dialect::glsl_es
                 ? fmt::format("layout(location = 0) uniform {}\n", list)
                 : fmt::format("layout(std140, binding = {}) uniform Parameters {{ {} }};\n",
                               slots_.size(), list);
    start += call_.shared_quads > 0 ? "shared " + scratch : "";
    start += "void main() {\n";
  }
  entry_.insert(0, start);
}

KernelText Assembly::text() const {
  constexpr std::string_view kEntry = "\nKERNEL {";
  std::string body = unroll(with_includes(file_text(call_.kernel)), call_);
  body.replace(body.find(kEntry) + 1, kEntry.size() - 1, entry_);
  const std::string_view version = dialect_ == Dialect::glsl_es       ? "#version 310 es\n"
                                   : dialect_ == Dialect::glsl_vulkan ? "#version 450\n"
                                                                      : "";
  const std::string_view prelude = dialect_ == Dialect::opencl ? "prelude_opencl"
                                   : dialect_ == Dialect::cuda ? "prelude_cuda"
                                                               : "prelude_glsl";
  return {
      .name = std::string(call_.kernel),
      .text = fmt::format("{}#define THREADS {}\n{}{}{}{}{}", version, call_.threads,
                          file_text(prelude), file_text("common"), file_text("math"), head_, body),
      .buffers = static_cast<int>(slots_.size()),
      .parameters = static_cast<int>(parameters_.size()),
      .threads = call_.threads,
      .shared_bytes = 16 * call_.shared_quads};
}

}  // namespace lamina::gpu
