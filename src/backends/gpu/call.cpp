#include "backends/gpu/call.h"

#include <fmt/format.h>

#include <algorithm>
#include <bit>
#include <utility>

#include "backends/gpu/epilogue_text.h"
#include "base/error.h"

namespace lamina::gpu {
namespace {

/// Walks are filled up to this many axes. Which axes join can change with the size of an image, and
/// the kernel must not.
constexpr size_t kLeastRowAxes = 3;
constexpr size_t kLeastBatchAxes = 2;

/// Eight floats are the least that memory delivers.
constexpr int kTransposingRowShift = 3;

/// Sets `at[first]` and those after it. An axis of size one costs no division.
std::string locate_macro(std::string_view name, size_t first, size_t count) {
  std::string macro = fmt::format("#define {}(index) {{ int rest_ = (index); int next_;", name);
  for (size_t axis = first + count - 1; axis > first; --axis) {
    macro += fmt::format(
        " next_ = rest_; if (sizes[{0}] > 1) next_ = rest_ / sizes[{0}];"
        " at[{0}] = rest_ - next_ * sizes[{0}]; rest_ = next_;",
        axis);
  }
  return macro + fmt::format(" at[{}] = rest_; }}\n", first);
}

}  // namespace

bool Array::has_quads(Sizes shape, int lane_axis) const {
  if (!is_padded || !is_real() || start() % kLanes != 0) {
    return false;
  }
  for (int axis = 0; axis < std::ssize(shape); ++axis) {
    if (shape[axis] > 1 && (axis == lane_axis ? strides[axis] != 1 : strides[axis] % kLanes != 0)) {
      return false;
    }
  }
  return true;
}

Array Array::advanced(int64_t elements) const {
  Array moved = *this;
  moved.address.offset += elements * static_cast<int64_t>(size_of(stored));
  return moved;
}

void Tail::prepend(const Epilogue& head, const std::vector<Array>& head_operands) {
  if (head.empty()) {
    return;
  }
  for (Instruction& instruction : code) {
    for (Source& source : instruction.arguments) {
      if (source.kind == Source::Kind::result) {
        source = Source::instruction(head.code.size() - 1);
      } else if (source.kind == Source::Kind::instruction) {
        source = Source::instruction(source.index + head.code.size());
      } else if (source.kind == Source::Kind::operand) {
        source = Source::operand(source.index + head_operands.size());
      }
    }
  }
  code.insert(code.begin(), head.code.begin(), head.code.end());
  operands.insert(operands.begin(), head_operands.begin(), head_operands.end());
}

void Call::define(std::string_view name, std::string_view definition) {
  text += fmt::format("#define {} {}\n", name, definition);
}

void Call::pass(std::string name, int64_t value) {
  pass(std::move(name), Sizes(&value, 1));
  parameters.back().is_list = false;
}

void Call::pass(std::string name, Sizes values) {
  Parameter& parameter = parameters.emplace_back(Parameter{std::move(name), false, true});
  for (const int64_t value : values) {
    if (!std::in_range<int32_t>(value)) {
      fail<DeviceError>("its {} of {} is past the limit of the GPU's 32-bit indices",
                        parameter.name, value);
    }
    parameter.words.push_back(static_cast<int32_t>(value));
  }
}

void Call::pass_real(std::string name, float value) {
  parameters.push_back({std::move(name), true, false, {std::bit_cast<int32_t>(value)}});
}

void Call::pass_reals(std::string name, std::span<const float> values) {
  Parameter& parameter = parameters.emplace_back(Parameter{std::move(name), true, true});
  for (const float value : values) {
    parameter.words.push_back(std::bit_cast<int32_t>(value));
  }
}

void Call::bind(std::string name, Array array, Use use) {
  arguments.push_back({std::move(name), std::move(array), use});
}

void Call::walk(Shape shape, Order row_axes, int lane_axis, std::optional<Order> batch_axes) {
  shape_ = std::move(shape);
  row_axes_ = std::move(row_axes);
  batch_axes_ = std::move(batch_axes);
  lane_axis_ = lane_axis;
  is_walking_ = true;
  pass("rows", walked_rows());
  pass("last_lane", walked_lanes() - 1);
  pass("row_quads", divide_up(walked_lanes(), kLanes));
}

int Call::keep_axes_apart() {
  keeps_axes_ = true;
  return static_cast<int>(std::max(row_axes_.size(), kLeastRowAxes));
}

void Call::follow(std::string name, Strides strides, int64_t start) {
  followers_.push_back({std::move(name), std::move(strides), start});
}

void Call::bind_and_follow(const std::string& name, const Array& array, Use use) {
  bind(name, array, use);
  followers_.push_back({name, array.strides});
}

void Call::load(const std::string& name, const Array& array) {
  const bool is_spread = lane_axis_ == kNoAxis || array.strides[lane_axis_] == 0;
  const bool has_quads = !is_spread && array.has_quads(shape_, lane_axis_);
  bind_and_follow(name, array, has_quads ? Use::read_quads : Use::read_elements);
  text += fmt::format("#define {}_load(offset, column) ", name);
  if (is_spread) {
    text += fmt::format("splat({}_real(offset))\n", name);
  } else if (has_quads) {
    text += fmt::format("{}_quad(((offset) + (column)) >> 2)\n", name);
  } else {
    const auto lane = [&](int index) {
      return fmt::format("{0}_real((offset) + min((column) + {1}, last_lane) * {0}_lane_stride)",
                         name, index);
    };
    text += fmt::format("make4({}, {}, {}, {})\n", lane(0), lane(1), lane(2), lane(3));
    transposes_ = transposes_ || std::abs(array.strides[lane_axis_]) > 1;
  }
}

void Call::emit(const Array& y, const Tail& tail) {
  bind_and_follow("y", y, Use::write);
  for (size_t index = 0; index < tail.operands.size(); ++index) {
    load(fmt::format("operand{}", index), tail.operands[index]);
  }
  const EpilogueText epilogue = write_epilogue(tail);
  text += epilogue.text;
  if (!epilogue.numbers.empty()) {
    pass_reals("immediates", epilogue.numbers);
  }
}

void Call::launch_for_quads(int64_t rows) {
  const int64_t quads = divide_up(walked_lanes(), kLanes);
  const int shift = transposes_ && quads > 1 ? kTransposingRowShift : 0;
  pass("row_shift", shift);
  launch(round_up(rows, int64_t{1} << shift) * quads);
}

std::vector<std::pair<int64_t, int>> Call::joined(const Order& axes, size_t least) const {
  std::vector<std::pair<int64_t, int>> result;
  for (const int axis : axes) {
    const auto is_even = [&](const Follower& follower) {
      return follower.strides[result.back().second] == follower.strides[axis] * shape_[axis];
    };
    if (!keeps_axes_ && shape_[axis] == 1) {
      continue;
    }
    if (!keeps_axes_ && !result.empty() && std::ranges::all_of(followers_, is_even)) {
      result.back() = {result.back().first * shape_[axis], axis};
    } else {
      result.emplace_back(shape_[axis], axis);
    }
  }
  result.resize(std::max(result.size(), least), {1, kNoAxis});
  return result;
}

void Call::close_walk() {
  if (!std::exchange(is_walking_, false)) {
    return;
  }
  std::vector<std::pair<int64_t, int>> axes = joined(row_axes_, kLeastRowAxes);
  text += locate_macro("LOCATE", 0, axes.size());
  if (batch_axes_) {
    const auto batch = joined(*batch_axes_, kLeastBatchAxes);
    text += locate_macro("LOCATE_BATCH", axes.size(), batch.size());
    axes.insert(axes.end(), batch.begin(), batch.end());
  }
  locals += fmt::format("int at[{}];\n", axes.size());
  Shape sizes;
  for (const auto& [size, axis] : axes) {
    sizes.push_back(size);
  }
  pass("sizes", sizes);
  for (const auto& [name, strides, start] : followers_) {
    const auto stride_of = [&, &own = strides](int axis) {
      return axis == kNoAxis || shape_[axis] == 1 ? 0 : own[axis];
    };
    Strides steps;
    text += fmt::format("#define {0}_offset ({0}_start", name);
    for (const auto& [size, axis] : axes) {
      text += fmt::format(" + at[{0}] * {1}_steps[{0}]", steps.size(), name);
      steps.push_back(stride_of(axis));
    }
    text += ")\n";
    pass(name + "_steps", steps);
    pass(name + "_lane_stride", stride_of(lane_axis_));
    if (start) {
      pass(name + "_start", *start);
    }
  }
}

}  // namespace lamina::gpu
