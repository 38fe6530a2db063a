#include "backends/int16/c/definitions.h"

#include "backends/int16/c/layer_text.h"
#include "base/elements.h"

namespace lamina::int16 {
namespace {

/// The least int32 has no literal: its magnitude is of a wider type.
std::string literal(int64_t value) {
  return value == std::numeric_limits<int32_t>::min() ? "INT32_MIN" : std::to_string(value);
}

std::string initializer(const std::vector<std::string>& items) {
  constexpr size_t kWidth = 96;
  std::string text = fmt::format("[{}] = {{", items.size());
  size_t column = kWidth;
  for (const std::string& item : items) {
    if (column + item.size() > kWidth) {
      text += "\n ";
      column = 0;
    }
    text += " " + item + ",";
    column += item.size() + 2;
  }
  return text + "\n};\n";
}

}  // namespace

std::string CDefinitions::define(std::string_view stem, const std::string& before,
                                 const std::string& after, int64_t bytes) {
  const auto [entry, is_new] =
      names_.try_emplace({before, after}, fmt::format("{}{}", stem, names_.size()));
  if (is_new) {
    text_ += fmt::format("\nstatic {} {}{}", before, entry->second, after);
    constant_bytes_ += bytes;
  }
  return entry->second;
}

std::string CDefinitions::array(DType dtype, const void* elements, int64_t count) {
  std::vector<std::string> items;
  items.reserve(count);
  for (const int64_t value : to_integers(borrow(dtype, {count}, elements))) {
    items.push_back(literal(value));
  }
  return define("constants", fmt::format("const {}", c_type(dtype, "a constant")),
                initializer(items), count * static_cast<int64_t>(size_of(dtype)));
}

const std::pair<std::string, std::string>& CDefinitions::arrays_of(const Matrix& matrix) {
  if (!matrices_.contains(&matrix)) {
    const Matrix::Form& form = matrix.form();
    std::vector<int16_t> weights;
    std::vector<int32_t> biases;
    for (int64_t output = 0; output < form.outputs; ++output) {
      biases.push_back(matrix.bias(output));
      for (int64_t term = 0; term < (form.is_level ? 1 : form.terms); ++term) {
        weights.push_back(matrix.weight(output, term));
      }
    }
    matrices_[&matrix] = {array(DType::int16, weights.data(), std::ssize(weights)),
                          array(DType::int32, biases.data(), form.outputs)};
  }
  return matrices_.at(&matrix);
}

std::string CDefinitions::table_of(const Pwl& pwl) {
  // With its padding, on the usual targets.
  constexpr int64_t kSegmentBytes = 12;
  has_pwls_ = true;
  std::vector<std::string> items;
  items.reserve(pwl.segments().size());
  for (const auto& [x0, y0, slope, shift] : pwl.segments()) {
    items.push_back(fmt::format("{{{}, {}, {}, {}}}", literal(x0), y0, slope, shift));
  }
  return define("pwl", "const segment", initializer(items), kSegmentBytes * std::ssize(items));
}

std::string CDefinitions::call(const Action& action,
                               FunctionRef<std::string(const Binding&)> pointer) {
  std::vector<std::string> parameters;
  std::vector<std::string> arguments;
  const auto pass = [&](std::string parameter, std::string argument) {
    parameters.push_back(std::move(parameter));
    arguments.push_back(std::move(argument));
  };
  const auto pass_array = [&](std::string_view qualifier, const Binding& binding,
                              std::string_view name) {
    if (binding.value != kNoValue) {
      const std::string start = pointer(binding);
      pass(fmt::format("{}{} *{}", qualifier, c_type(binding.type.dtype, name), name), start);
    }
  };
  const auto finish = [&](std::string_view stem, const std::string& result,
                          const std::string& body) {
    return fmt::format(
        "{}({});", define(stem, result, fmt::format("({}){}", fmt::join(parameters, ", "), body)),
        fmt::join(arguments, ", "));
  };
  if (const auto* move = std::get_if<Move>(&action)) {
    pass_array("const ", move->from, "from");
    pass_array("", move->to, "to");
    return finish("copy", "void", c_body(*move));
  }
  const auto& job = std::get<Evaluation>(action);
  has_layers_ = true;
  for (size_t index = 0; index < job.inputs.size(); ++index) {
    pass_array("const ", job.inputs[index], fmt::format("x{}", index));
  }
  if (job.layer->matrix != nullptr) {
    pass("const int16_t *weights", arrays_of(*job.layer->matrix).first);
    pass("const int32_t *biases", arrays_of(*job.layer->matrix).second);
  }
  if (job.narrowed.value != kNoValue) {
    pass("const segment *pwl", table_of(*job.layer->pwl));
  }
  pass_array("", job.sums, "sums");
  pass_array("", job.narrowed, "narrowed");
  return "clamps += " +
         finish(job.layer->kind == Layer::Kind::convolution ? "conv" : job.layer->kernel_name(),
                "uint32_t", c_body(job));
}

std::string CDefinitions::text() const {
  return c_helpers(has_layers_, has_pwls_) + text_;
}

}  // namespace lamina::int16
