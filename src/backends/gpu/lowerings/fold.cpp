#include "backends/gpu/lowerings/fold.h"

#include <algorithm>
#include <bit>

namespace lamina::gpu {
namespace {

/// Some OpenCL drivers allow no more for a kernel with many registers.
constexpr int64_t kFoldThreads = 64;
/// Quads of different items that are read side by side: 128 bytes of float32.
constexpr int64_t kAdjacentItems = 8;
/// Fewer terms for a thread are not worth the joining.
constexpr int64_t kLeastTermsEach = 4;
/// One axis is folded in one go up to here.
constexpr int64_t kMostTermsEach = kMostTrips / 4;
/// Each group of the second run joins all parts of its items anew.
constexpr int64_t kUsualMostParts = 128;
constexpr int64_t kTermsInAPart = 32;

int64_t power_of_two_above(int64_t count) {
  return static_cast<int64_t>(std::bit_ceil(static_cast<std::uint64_t>(count)));
}

}  // namespace

Fold::Fold(Lowering& lowering, StepWriter& step, ValueId input, std::vector<bool> folded,
           Method method, std::string_view term)
    : Fold(lowering, step, lowering.fact(input).shape, step.read(input), {}, std::move(folded),
           method, term) {}

Fold::Fold(Lowering& lowering, StepWriter& step, Shape shape, Array x, std::optional<Layout> layout,
           std::vector<bool> folded, Method method, std::string_view term)
    : lowering_(lowering),
      step_(step),
      shape_(std::move(shape)),
      folded_(std::move(folded)),
      method_(method),
      term_(term),
      x_(std::move(x)),
      layout_(layout ? std::move(*layout) : Layout::like(shape_, x_.strides)) {
  for (const int axis : layout_.row_axes) {
    (folded_[axis] ? folded_axes_ : kept_axes_).push_back(axis);
  }
  const bool has_lanes = layout_.lane_axis != kNoAxis;
  const int64_t quads = has_lanes ? divide_up(shape_[layout_.lane_axis], kLanes) : 1;
  is_along_lanes_ = has_lanes && folded_[layout_.lane_axis];
  items_ = extent(shape_, kept_axes_) * (is_along_lanes_ ? 1 : quads);
  terms_ = extent(shape_, folded_axes_) * (is_along_lanes_ ? quads : 1);

  const int64_t slots = is_along_lanes_ ? 1 : std::min(power_of_two_above(items_), kAdjacentItems);
  width_ = std::min(power_of_two_above(divide_up(terms_, kLeastTermsEach)), kFoldThreads / slots);
  const bool is_image = std::ranges::count(folded_, true) > 1;
  if (!is_image && terms_ > width_ * kTermsInAPart) {
    width_ = kFoldThreads;
  }
  const int64_t each = divide_up(terms_, width_);
  if (is_image || each > kMostTermsEach) {
    parts_ = std::max(std::clamp<int64_t>(divide_up(each, kTermsInAPart), 1, kUsualMostParts),
                      divide_up(each, kMostTermsEach));
    states_ = lowering.temporary(DType::float32, 3 * kLanes * parts_ * items_, "the partial sums");
    Call call = make_call(true, parts_);
    call.define("APPLIES", 0);
    call.bind("states", *states_, Call::Use::write);
    step.add(std::move(call));
  }
}

Call Fold::make_call(bool writes_parts, int64_t parts) const {
  Call call("fold", kFoldThreads);
  call.walk(shape_, folded_axes_, layout_.lane_axis, kept_axes_);
  call.load("x", x_);
  call.define("METHOD", static_cast<int>(method_));
  call.define("TERM", term_);
  call.define("ALONG_LANES", is_along_lanes_);
  call.define("WRITES_PARTS", writes_parts);
  call.define("READS_PARTS", states_ && !writes_parts);
  call.pass("items", items_);
  call.pass("terms", terms_);
  call.pass("width", width_);
  call.pass("parts", parts_);
  call.pass("grid_parts", parts);
  call.pass("part_terms", divide_up(terms_, parts));
  call.shared_quads = 3 * kFoldThreads;
  call.groups = divide_up(items_, kFoldThreads / width_) * parts;
  return call;
}

void Fold::finish(Call call, std::string_view summary, const Array& y, const Tail& tail) {
  double length = 1;
  for (size_t axis = 0; axis < shape_.size(); ++axis) {
    length *= folded_[axis] ? static_cast<double>(shape_[axis]) : 1;
  }
  call.define("SUMMARY", summary);
  call.pass_real("term_count", static_cast<float>(length));
  call.pass_real("epsilon", epsilon);
  if (states_) {
    call.bind("states", *states_, Call::Use::read_quads);
  }
  call.emit(y, tail);
  step_.add(std::move(call));
}

void Fold::summarize(ValueId result, std::string_view summary, Tail tail) {
  Layout layout = layout_;
  const bool drops_axes = lowering_.fact(result).shape.size() < shape_.size();
  if (drops_axes) {
    const auto renumbered = [&](int axis) {
      return static_cast<int>(std::count(folded_.begin(), folded_.begin() + axis, false));
    };
    layout = {kept_axes_, is_along_lanes_ ? kNoAxis : renumbered(layout_.lane_axis)};
    std::ranges::transform(layout.row_axes, layout.row_axes.begin(), renumbered);
  }
  // Along the folded axes, the result and its operands stand still.
  const auto still = [&](Array array) {
    array = drops_axes ? with_new_axes(std::move(array), folded_) : array;
    for (size_t axis = 0; axis < shape_.size(); ++axis) {
      array.strides[axis] = folded_[axis] ? 0 : array.strides[axis];
    }
    return array;
  };
  std::ranges::transform(tail.operands, tail.operands.begin(), still);
  Call call = make_call(false, 1);
  call.define("APPLIES", 0);
  finish(std::move(call), summary, still(step_.write(result, lowering_.allocate(result, layout))),
         tail);
}

void Fold::apply(ValueId result, std::string_view summary, std::string_view applied,
                 const Tail& tail) {
  apply(step_.write(result, lowering_.allocate(result, layout_)), summary, applied, tail);
}

void Fold::apply(const Array& y, std::string_view summary, std::string_view applied,
                 const Tail& tail) {
  Call call = make_call(false, parts_);
  call.define("APPLIES", 1);
  call.define("APPLIED", applied);
  finish(std::move(call), summary, y, tail);
}

}  // namespace lamina::gpu
