#include "backends/int16/c/layer_text.h"

namespace lamina::int16 {
namespace {

using Counters = std::vector<std::string>;

constexpr std::string_view kClampText = R"(
static int64_t clamp(int64_t value, int64_t most, uint32_t *clamps) {
  if (value > most || value < -most - 1) {
    ++*clamps;
    return value > most ? most : -most - 1;
  }
  return value;
}
)";

constexpr std::string_view kPwlText = R"(
typedef struct {
  int32_t x0;
  int16_t y0;
  int16_t slope;
  uint8_t shift;
} segment;

static int16_t narrow(const segment *pwl, int32_t count, int32_t x, uint32_t *clamps) {
  int64_t rise;
  while (count > 1) {
    const int32_t half = count / 2;
    if (pwl[half].x0 <= x) {
      pwl += half;
      count -= half;
    } else {
      count = half;
    }
  }
  rise = ((int64_t)x - pwl->x0) * pwl->slope;
  /* Rounds down, whatever the compiler does with a negative number's shift. */
  rise = rise >= 0 ? rise >> pwl->shift : -((-rise - 1) >> pwl->shift) - 1;
  return (int16_t)clamp(pwl->y0 + rise, INT16_MAX, clamps);
}
)";

std::string element(std::string_view pointer, const Binding& binding, const Counters& counters,
                    Sizes shape) {
  const Strides strides = broadcast_strides(binding.type.shape, binding.placement.strides, shape);
  return fmt::format("{}[{}]", pointer, weighted_sum(counters, strides));
}

void add_product(CText& text, const std::string& weight, const std::string& x) {
  text.line("sum += (int32_t){} * {};", weight, x);
}

void write_affine(CText& text, const Evaluation& job, const Counters& at) {
  const int depth = text.depth();
  text.line("int64_t sum = biases[{}];", at.back());
  int64_t first = 0;
  for (size_t part = 0; part < job.inputs.size(); ++part) {
    const Binding& input = job.inputs[part];
    Counters row = at;
    row.back() = text.loop("k", input.type.shape.back());
    const std::string term = weighted_sum(Counters{at.back(), row.back()},
                                          Shape{job.layer->matrix->form().terms, 1}, first);
    add_product(text, fmt::format("weights[{}]", term),
                element(fmt::format("x{}", part), input, row, input.type.shape));
    text.close_to(depth);
    first += input.type.shape.back();
  }
}

void write_diagonal(CText& text, const Evaluation& job, const Counters& at) {
  const auto operand = [&](size_t index) {
    return element(fmt::format("x{}", index), job.inputs[index], at, job.layer->shape);
  };
  text.line("int64_t sum = {};",
            job.inputs[Layer::kB].value != kNoValue ? operand(Layer::kB) : "0");
  if (job.inputs[Layer::kX].value != kNoValue) {
    add_product(text, operand(Layer::kW), operand(Layer::kX));
  }
}

/// Opens the loops over a window's taps that are no padding, and moves `at` to where they read.
/// Gives the taps' counters.
Counters open_window(CText& text, const Geometry& window, std::string_view stem, Counters& at) {
  Counters taps;
  for (const WindowAxis& axis : std::span(window.axes).last(at.size() - 2)) {
    std::string& place = at[2 + taps.size()];
    const std::string name = fmt::format("{}{}", stem, taps.size());
    taps.push_back(text.loop(name + "_tap", axis.kernel));
    const std::string position = weighted_sum(Counters{place, taps.back()},
                                              Shape{axis.stride, axis.dilation}, -axis.pad_begin);
    const bool is_padded =
        axis.pad_begin > 0 || axis.position(axis.output - 1, axis.kernel - 1) >= axis.input;
    if (is_padded) {
      text.line("const int32_t {} = {};", name, position);
      text.open(fmt::format("if ({0} >= 0 && {0} < {1})", name, axis.input));
    }
    place = is_padded                                 ? name
            : position.find(' ') == std::string::npos ? position
                                                      : "(" + position + ")";
  }
  return taps;
}

void write_convolution(CText& text, const Evaluation& job, Counters at) {
  const int depth = text.depth();
  const Matrix::Form& form = job.layer->matrix->form();
  const Binding& input = job.inputs[0];
  const int64_t channels = input.type.shape[1] / form.groups;
  const std::string output = at[1];
  text.line("int64_t sum = biases[{}];", output);
  Counters term = open_window(text, job.layer->window, "in", at);
  term.push_back(text.loop("c", channels));
  Shape sizes;
  for (const WindowAxis& axis : std::span(job.layer->window.axes).last(at.size() - 2)) {
    sizes.push_back(axis.kernel);
  }
  sizes.push_back(channels);
  Strides strides = form.is_level ? Strides(sizes.size()) : dense_strides(sizes);
  at[1] = form.groups == 1    ? term.back()
          : form.is_depthwise ? output
                              : fmt::format("({} / {} * {} + {})", output,
                                            form.outputs / form.groups, channels, term.back());
  term.insert(term.begin(), output);
  strides.insert(strides.begin(), form.is_level ? 1 : form.terms);
  add_product(text, fmt::format("weights[{}]", weighted_sum(term, strides)),
              element("x0", input, at, input.type.shape));
  text.close_to(depth);
}

}  // namespace

std::string c_helpers(bool has_layers, bool has_pwls) {
  return fmt::format("{}{}", has_layers ? kClampText : "", has_pwls ? kPwlText : "");
}

std::string c_body(const Move& move) {
  CText text;
  text.open("");
  const Shape& shape = move.to.type.shape;
  const Counters at = text.loops("i", shape);
  text.line("{} = {};", element("to", move.to, at, shape), element("from", move.from, at, shape));
  text.close_to(0);
  return text.text();
}

std::string c_body(const Evaluation& job) {
  const Layer& layer = *job.layer;
  CText text;
  text.open("");
  text.line("uint32_t clamps = 0;");
  const Counters at = text.loops("i", layer.shape);
  if (layer.pool) {
    // Each sum is computed where a window needs it, so that none has to be kept.
    const int depth = text.depth();
    text.line("int32_t kept = INT32_MIN;");
    Counters unpooled = at;
    open_window(text, *layer.pool, "pool", unpooled);
    write_convolution(text, job, unpooled);
    text.line("sum = clamp(sum, INT32_MAX, &clamps);");
    text.line("kept = sum > kept ? (int32_t)sum : kept;");
    text.close_to(depth);
  } else {
    if (layer.kind == Layer::Kind::affine) {
      write_affine(text, job, at);
    } else if (layer.kind == Layer::Kind::diagonal) {
      write_diagonal(text, job, at);
    } else {
      write_convolution(text, job, at);
    }
    text.line("const int32_t kept = (int32_t)clamp(sum, INT32_MAX, &clamps);");
  }
  if (job.sums.value != kNoValue) {
    text.line("{} = kept;", element("sums", job.sums, at, layer.shape));
  }
  if (job.narrowed.value != kNoValue) {
    text.line("{} = narrow(pwl, {}, kept, &clamps);",
              element("narrowed", job.narrowed, at, layer.shape), layer.pwl->segments().size());
  }
  text.close_to(1);
  text.line("return clamps;");
  text.close_to(0);
  return text.text();
}

}  // namespace lamina::int16
