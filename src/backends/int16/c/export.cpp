#include "backends/int16/c/export.h"

#include <algorithm>
#include <utility>

#include "backends/int16/c/definitions.h"
#include "backends/int16/c/text.h"
#include "backends/int16/stages.h"
#include "base/error.h"
#include "runtime/arena.h"

namespace lamina::int16 {
namespace {

void check_prefix(const std::string& prefix) {
  constexpr size_t kLongest = 24;
  const auto is_letter = [](char it) {
    return (it >= 'a' && it <= 'z') || (it >= 'A' && it <= 'Z');
  };
  const auto is_allowed = [&](char it) {
    return is_letter(it) || (it >= '0' && it <= '9') || it == '_';
  };
  if (prefix.empty() || prefix.size() > kLongest || !is_letter(prefix[0]) ||
      !std::ranges::all_of(prefix, is_allowed)) {
    fail<InvalidInput>(
        "the name \"{}\" must be up to {} ASCII letters, digits and underscores, and start with a "
        "letter",
        prefix, kLongest);
  }
}

std::string in_capitals(std::string text) {
  std::ranges::transform(text, text.begin(),
                         [](char it) { return it >= 'a' && it <= 'z' ? it - 'a' + 'A' : it; });
  return text;
}

std::vector<Action> actions_of(const Plan& plan) {
  std::vector<Action> actions;
  for (const std::shared_ptr<const Step>& step : plan.steps) {
    if (const Stage* stage = stage_of(*step)) {
      actions.insert(actions.end(), stage->actions.begin(), stage->actions.end());
    } else if (step->backend == kName) {
      actions.emplace_back(Move{step->inputs[0], step->outputs[0]});
    } else {
      fail<Unsupported>("\"{}\" has no integer form, and exported C has no floating point",
                        plan.graph->name(step->outputs[0].value));
    }
  }
  return actions;
}

std::vector<Binding> bindings_of(const Action& action) {
  if (const auto* move = std::get_if<Move>(&action)) {
    return {move->from, move->to};
  }
  const auto& job = std::get<Evaluation>(action);
  std::vector<Binding> all = job.inputs;
  all.insert(all.end(), {job.sums, job.narrowed});
  std::erase_if(all, [](const Binding& binding) { return binding.value == kNoValue; });
  return all;
}

class Exporter {
 public:
  Exporter(const Plan& plan, std::span<const StreamInput> inputs, std::span<const TensorType> types,
           std::span<const ValueInfo> outputs, const std::string& prefix)
      : plan_(plan),
        graph_(*plan.graph),
        prefix_(prefix),
        actions_(actions_of(plan)),
        places_(plan.buffers.size()),
        lives_(plan.buffers.size()) {
    for (size_t index = 0; index < actions_.size(); ++index) {
      for (const Binding& binding : bindings_of(actions_[index])) {
        c_type(binding.type.dtype, graph_.name(binding.value));
        Life& life = lives_[binding.placement.address.buffer];
        life = {binding.type.dtype, std::min(life.first, index), index};
      }
    }
    for (CText* text : {&members_, &reset_, &before_, &after_}) {
      text->indent();
    }
    for (size_t index = 0; index < inputs.size(); ++index) {
      if (element_count(types[index].shape) > 0) {
        add_input(index, inputs[index], types[index]);
      }
    }
    for (size_t index = 0; index < outputs.size(); ++index) {
      if (std::ranges::count(inputs, index, &StreamInput::output) == 0) {
        add_output(index, outputs[index].name);
      }
    }
    lay_out(DType::int16, "work16");
    lay_out(DType::int32, "work32");
    if (ram_bytes_ == 0) {
      add_member(DType::int16, "unused", 1);
    }
  }

  CSource write() {
    const std::string step =
        fmt::format("uint32_t {0}_step({0}_state *state{1})", prefix_, parameters_);
    const std::string reset = fmt::format("void {0}_reset({0}_state *state)", prefix_);
    std::string calls;
    for (const Action& action : actions_) {
      calls += fmt::format(
          "  {}\n", definitions_.call(action, [&](const Binding& it) { return pointer(it); }));
    }
    return {fmt::format(
                kHeaderText, fmt::arg("prefix", prefix_), fmt::arg("guard", in_capitals(prefix_)),
                fmt::arg("constants", constants_.text()), fmt::arg("members", members_.text()),
                fmt::arg("reset", reset), fmt::arg("step", step)),
            fmt::format(kSourceText, prefix_, definitions_.text(), reset, reset_.text(), step,
                        before_.text() + calls + after_.text()),
            round_up(ram_bytes_, sizeof(int32_t)), definitions_.constant_bytes()};
  }

 private:
  static constexpr std::string_view kHeaderText = R"(/* Written by lamina export-c. */
#ifndef {guard}_H_INCLUDED
#define {guard}_H_INCLUDED

#include <stdint.h>

#ifdef __cplusplus
extern "C" {{
#endif

/* An array holds SIZE integers in row-major order. The integer of a real number r is the one
   nearest to r * SCALE. The code itself uses no SCALE. */
{constants}
/* All the memory of one stream. */
typedef struct {{
{members}}} {prefix}_state;

/* Starts a stream. Call it before the first step. */
{reset};

/* Runs one frame. No two arrays may overlap. Returns how often a value saturated. */
{step};

#ifdef __cplusplus
}}
#endif

#endif
)";

  static constexpr std::string_view kSourceText = R"(/* Written by lamina export-c. */
#include "{}.h"
{}
{} {{
  (void)state;
{}}}

{} {{
  uint32_t clamps = 0;
  (void)state;
{}  return clamps;
}}
)";

  /// The actions that touch a buffer.
  struct Life {
    DType dtype = DType::undefined;
    size_t first = SIZE_MAX;
    size_t last = 0;
  };

  int buffer_with(Buffer::Role role, size_t position) const {
    const auto found = std::ranges::find_if(plan_.buffers, [&](const Buffer& buffer) {
      return buffer.role == role && buffer.position == static_cast<int64_t>(position);
    });
    return static_cast<int>(found - plan_.buffers.begin());
  }

  std::string add_member(DType dtype, const std::string& name, int64_t count) {
    const auto size = static_cast<int64_t>(size_of(dtype));
    if (count > std::numeric_limits<int32_t>::max()) {
      fail<Unsupported>("exported C counts in 32 bits, and {} has {} elements", name, count);
    }
    members_.line("{} {}[{}];", c_type(dtype, name), name, count);
    ram_bytes_ = round_up(ram_bytes_, size) + count * size;
    return "state->" + name;
  }

  void describe(const std::string& name, ValueId id, const Shape& shape) {
    const std::string stem = in_capitals(prefix_ + "_" + name);
    constants_.line("#define {}_SIZE {} /* {} */", stem, element_count(shape), to_string(shape));
    if (const double scale = graph_.values[id].scale; scale > 0) {
      const std::string digits = fmt::format("{}", scale);
      constants_.line("#define {}_SCALE {}{}", stem, digits,
                      digits.find_first_of(".e") == std::string::npos ? ".0" : "");
    }
  }

  static void copy(CText& text, const Shape& shape, const std::string& to,
                   const Strides& to_strides, int64_t to_offset, const std::string& from,
                   const Strides& from_strides, int64_t from_offset = 0) {
    const std::vector<std::string> at = text.loops("i", shape);
    text.line("{}[{}] = {};", to, weighted_sum(at, to_strides, to_offset),
              from.empty()
                  ? "0"
                  : fmt::format("{}[{}]", from, weighted_sum(at, from_strides, from_offset)));
    text.close_to(1);
  }

  std::string add_carried(const std::string& name, const TensorType& type) {
    const int64_t count = element_count(type.shape);
    std::string member = add_member(type.dtype, name, count);
    copy(reset_, {count}, member, {1}, 0, "", {});
    return member;
  }

  void add_state(int input, const StreamInput& stream, const TensorType& type) {
    if (plan_.outputs[stream.output] != type) {
      fail<Unsupported>("the state \"{}\" changes its shape, which exported C cannot",
                        stream.info.name);
    }
    const int output = buffer_with(Buffer::Role::output, stream.output);
    const std::string name = names_.add("kept_", stream.info.name);
    describe(name, graph_.outputs[stream.output], type.shape);
    places_[input] = places_[output] = add_carried(name, type);
    if (lives_[input].first != SIZE_MAX && lives_[input].last >= lives_[output].first) {
      const int64_t count = element_count(type.shape);
      places_[output] = add_member(type.dtype, names_.add("next_", stream.info.name), count);
      copy(after_, {count}, places_[input], {1}, 0, places_[output], {1});
    }
  }

  void add_input(size_t index, const StreamInput& stream, const TensorType& type) {
    const int buffer = buffer_with(Buffer::Role::input, index);
    const std::string_view c_name = c_type(type.dtype, stream.info.name);
    if (stream.is_state()) {
      add_state(buffer, stream, type);
      return;
    }
    const std::string name = names_.add("in_", stream.info.name);
    parameters_ += fmt::format(", const {} *{}", c_name, name);
    places_[buffer] = name;
    Shape frame = type.shape;
    if (stream.context > 0) {
      const int64_t length = std::exchange(frame.back(), frame.back() - stream.context);
      const int64_t rows = element_count(type.shape) / length;
      const std::string& window = places_[buffer] =
          add_carried(names_.add("window_", stream.info.name), type);
      copy(before_, {rows, stream.context}, window, {length, 1}, 0, window, {length, 1},
           frame.back());
      copy(before_, {rows, frame.back()}, window, {length, 1}, stream.context, name,
           {frame.back(), 1});
    } else if (lives_[buffer].first == SIZE_MAX) {
      before_.line("(void){};", name);
    }
    describe(name, graph_.inputs[index], frame);
  }

  void add_output(size_t index, const std::string& own_name) {
    const auto& [dtype, shape] = plan_.outputs[index];
    if (element_count(shape) > 0) {
      const std::string name = names_.add("out_", own_name);
      parameters_ += fmt::format(", {} *{}", c_type(dtype, own_name), name);
      places_[buffer_with(Buffer::Role::output, index)] = name;
      describe(name, graph_.outputs[index], shape);
    }
  }

  /// Each width has its own array, since C lets no memory be read as two types.
  void lay_out(DType dtype, const std::string& name) {
    FirstFit array;
    const auto count_of = [&](int buffer) {
      return static_cast<int64_t>(plan_.buffers[buffer].bytes / size_of(dtype));
    };
    std::vector<int64_t> starts(places_.size());
    int64_t size = 0;
    for (size_t index = 0; index < actions_.size(); ++index) {
      std::set<int> touched;
      for (const Binding& binding : bindings_of(actions_[index])) {
        const int buffer = binding.placement.address.buffer;
        if (plan_.buffers[buffer].role == Buffer::Role::arena && binding.type.dtype == dtype &&
            touched.insert(buffer).second && lives_[buffer].first == index) {
          starts[buffer] = array.take(count_of(buffer));
          size = std::max(size, starts[buffer] + count_of(buffer));
          places_[buffer] = fmt::format("state->{} + {}", name, starts[buffer]);
        }
      }
      for (const int buffer : touched) {
        if (lives_[buffer].last == index) {
          array.give_back(starts[buffer], count_of(buffer));
        }
      }
    }
    if (size > 0) {
      add_member(dtype, name, size);
    }
  }

  std::string pointer(const Binding& binding) {
    const auto [index, bytes] = binding.placement.address;
    const auto size = static_cast<int64_t>(size_of(binding.type.dtype));
    if (const Buffer& buffer = plan_.buffers[index]; places_[index].empty()) {
      places_[index] =
          definitions_.array(binding.type.dtype, buffer.elements.get(), buffer.bytes / size);
    }
    return bytes == 0 ? places_[index] : fmt::format("{} + {}", places_[index], bytes / size);
  }

  const Plan& plan_;
  const Graph& graph_;
  const std::string& prefix_;
  const std::vector<Action> actions_;
  /// For each buffer, a pointer to its start.
  std::vector<std::string> places_;
  std::vector<Life> lives_;
  CNames names_;
  CDefinitions definitions_;
  std::string parameters_;
  CText constants_;
  CText members_;
  CText reset_;
  /// What a step does before its actions, and after them.
  CText before_;
  CText after_;
  int64_t ram_bytes_ = 0;
};

}  // namespace

CSource export_c(const Plan& plan, std::span<const StreamInput> inputs,
                 std::span<const TensorType> types, std::span<const ValueInfo> outputs,
                 const std::string& prefix) {
  check_prefix(prefix);
  return Exporter(plan, inputs, types, outputs, prefix).write();
}

}  // namespace lamina::int16
