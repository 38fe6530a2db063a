#include <algorithm>
#include <numeric>
#include <utility>

#include "backends/int16/lowering/spellings.h"
#include "base/elements.h"
#include "ops/cast.h"
#include "ops/matmul.h"
#include "ops/pad.h"
#include "ops/pool.h"
#include "ops/reduce.h"
#include "ops/registry.h"
#include "passes/channel_affine.h"

namespace lamina::int16 {
namespace {

ValueId times_number(Rewriter& rewriter, std::string_view role, ValueId id, double number) {
  return number == 1
             ? id
             : rewriter.add(role, "Mul",
                            {id, rewriter.add_part("number", to_float_tensor({}, {number}))});
}

ValueId swap_last_axes(Rewriter& rewriter, ValueId id) {
  Shape order(rewriter.shape(id).size());
  std::iota(order.begin(), order.end(), 0);
  std::swap(order.back(), order[order.size() - 2]);
  return rewriter.transpose(id, order);
}

/// A constant on the left, or one that is a vector or has more axes of size one.
ValueId spell_matmul(const Node& node, Rewriter& rewriter) {
  const bool is_left = static_cast<bool>(rewriter.constant(node.inputs[0]));
  ValueId x = node.inputs[is_left ? 1 : 0];
  ValueId weight = node.inputs[is_left ? 0 : 1];
  Shape matrix = rewriter.shape(weight);
  if (matrix.size() == 1) {
    matrix.insert(is_left ? matrix.begin() : matrix.end(), 1);
  }
  const Shape plain(matrix.end() - 2, matrix.end());
  if (!rewriter.constant(weight) || element_count(plain) != element_count(matrix)) {
    return kNoValue;
  }
  weight = rewriter.reshape(weight, plain);
  const bool transposes = is_left && rewriter.shape(x).size() > 1;
  x = transposes ? swap_last_axes(rewriter, x) : x;
  const ValueId product =
      rewriter.add("product", "MatMul", {x, is_left ? swap_last_axes(rewriter, weight) : weight});
  return rewriter.reshape(transposes ? swap_last_axes(rewriter, product) : product,
                          rewriter.shape(node.outputs[0]));
}

ValueId spell_gemm(const Node& node, Rewriter& rewriter) {
  const Gemm& gemm = *operator_as<Gemm>(node);
  if (!rewriter.constant(node.inputs[1])) {
    return kNoValue;
  }
  const ValueId x = gemm.transpose_a ? swap_last_axes(rewriter, node.inputs[0]) : node.inputs[0];
  const ValueId product =
      rewriter.add("product", "Gemm", {x, node.inputs[1]},
                   {{"alpha", gemm.alpha}, {"transB", int64_t{gemm.transpose_b ? 1 : 0}}});
  return node.input(2) == kNoValue
             ? product
             : rewriter.add("sum", "Add",
                            {product, times_number(rewriter, "addend", node.inputs[2], gemm.beta)});
}

/// Divides by the window's full size, and then makes up for it where the model divides by less.
ValueId spell_average(const Node& node, Rewriter& rewriter) {
  const Pool& pool = *operator_as<Pool>(node);
  if (pool.kind != Pool::Kind::average) {
    return kNoValue;
  }
  const Geometry window = pool.geometry(rewriter.arguments(node));
  Shape plane = rewriter.shape(node.inputs[0]);
  const std::span<const WindowAxis> axes = std::span(window.axes).last(plane.size() - 2);
  Shape pads(2 * axes.size());
  for (size_t index = 0; index < axes.size(); ++index) {
    const WindowAxis& axis = axes[index];
    pads[index] = axis.pad_begin;
    pads[index + axes.size()] =
        std::max<int64_t>(axis.position(axis.output - 1, axis.kernel - 1) - (axis.input - 1), 0);
  }
  Attributes even = node.attributes;
  even.erase("auto_pad");
  even.erase("ceil_mode");
  even.set("pads", pads);
  even.set("count_include_pad", int64_t{1});

  plane[0] = plane[1] = 1;
  const ValueId ones = rewriter.add_part(
      "ones", to_float_tensor(plane, std::vector<double>(element_count(plane), 1)));
  const Tensor wanted =
      rewriter.constant(rewriter.add("wanted", node.type, {ones}, node.attributes));
  std::vector<double> factors = to_doubles(wanted);
  const Tensor got = rewriter.constant(rewriter.add("got", node.type, {ones}, even));
  for (size_t index = 0; index < factors.size(); ++index) {
    factors[index] = got.data<float>()[index] > 0 ? factors[index] / got.data<float>()[index] : 0;
  }
  return rewriter.add("average", "Mul",
                      {rewriter.add("even", node.type, {node.inputs[0]}, even),
                       rewriter.add_part("factors", to_float_tensor(wanted.shape(), factors))});
}

/// As pooling over [batch, what is kept, what is reduced].
ValueId spell_reduction(const Node& node, Rewriter& rewriter) {
  const Reduce& reduce = *operator_as<Reduce>(node);
  using Kind = Reduce::Kind;
  if (reduce.kind != Kind::sum && reduce.kind != Kind::mean && reduce.kind != Kind::maximum) {
    return kNoValue;
  }
  const std::vector<bool> reduced = reduce.reduced_axes(rewriter.arguments(node));
  const Shape shape = rewriter.shape(node.inputs[0]);
  const Shape result = rewriter.shape(node.outputs[0]);
  const int64_t length = element_count(shape) / element_count(result);
  if (length == 1) {
    return rewriter.reshape(node.inputs[0], result);
  }
  Shape order(shape.size());
  std::iota(order.begin(), order.end(), 0);
  std::ranges::sort(order, {}, [&](int64_t axis) { return std::pair(reduced[axis], axis); });
  const int64_t batch = reduced[0] ? 1 : shape[0];
  const ValueId lanes = rewriter.reshape(rewriter.transpose(node.inputs[0], order),
                                         {batch, element_count(result) / batch, length});
  const ValueId pooled =
      rewriter.add("pooled", reduce.kind == Kind::maximum ? "MaxPool" : "AveragePool", {lanes},
                   {{"kernel_shape", Shape{length}}});
  const double factor = reduce.kind == Kind::sum ? static_cast<double>(length) : 1;
  return rewriter.reshape(times_number(rewriter, "total", pooled, factor), result);
}

/// The slices that an axis is padded with, for the places from `first` up to `end`.
void add_border(Rewriter& rewriter, ValueId id, int64_t axis, int64_t first, int64_t end,
                PadMode mode, std::vector<ValueId>& parts) {
  const int64_t size = rewriter.shape(id)[axis];
  const auto source = [&](int64_t place) { return source_index(place, size, mode); };
  for (int64_t count = 1; first < end; first += std::exchange(count, 1)) {
    const int64_t step = source(first + 1) < source(first) ? -1 : 1;
    while (first + count < end && source(first + count) == source(first) + count * step) {
      ++count;
    }
    parts.push_back(rewriter.slice(id, axis, source(first), count, step));
  }
}

ValueId spell_pad(const Node& node, Rewriter& rewriter) {
  const Pad& pad = *operator_as<Pad>(node);
  const std::vector<PadAmount> amounts = pad.amounts(rewriter.arguments(node));
  const Tensor filler = rewriter.constant(node.input(2));
  if (node.input(2) != kNoValue && !filler) {
    return kNoValue;
  }
  ValueId id = node.inputs[0];
  for (int64_t axis = 0; axis < std::ssize(amounts); ++axis) {
    const auto [begin, end] = amounts[axis];
    const int64_t cut = std::max<int64_t>(-begin, 0);
    const int64_t kept = rewriter.shape(id)[axis] - cut + std::min<int64_t>(end, 0);
    if (kept <= 0) {
      return kNoValue;
    }
    id = rewriter.slice(id, axis, cut, kept);
    std::vector<ValueId> parts;
    const auto add = [&](int64_t first, int64_t count) {
      if (count > 0 && pad.mode == PadMode::constant) {
        Shape shape = rewriter.shape(id);
        shape[axis] = count;
        const std::vector values(element_count(shape),
                                 filler.size() > 0 ? to_doubles(filler)[0] : 0);
        parts.push_back(rewriter.add_part("filler", to_float_tensor(shape, values)));
      } else if (count > 0) {
        add_border(rewriter, id, axis, first, first + count, pad.mode, parts);
      }
    };
    add(-begin, begin);
    parts.push_back(id);
    add(kept, end);
    id = rewriter.concat("padded", std::move(parts), axis);
  }
  return id;
}

ValueId spell_any_layer(const Node& node, Rewriter& rewriter) {
  if (operator_as<Cast>(node) != nullptr) {
    return node.inputs[0];
  }
  return operator_as<MatMul>(node) != nullptr   ? spell_matmul(node, rewriter)
         : operator_as<Gemm>(node) != nullptr   ? spell_gemm(node, rewriter)
         : operator_as<Pool>(node) != nullptr   ? spell_average(node, rewriter)
         : operator_as<Reduce>(node) != nullptr ? spell_reduction(node, rewriter)
         : operator_as<Pad>(node) != nullptr    ? spell_pad(node, rewriter)
                                                : kNoValue;
}

}  // namespace

bool spell_layer(const Node& node, Rewriter& rewriter) {
  const ValueId first = node.input(0);
  if (first == kNoValue || rewriter.dtype(first) != DType::float32 ||
      element_count(rewriter.shape(first)) == 0 || role_of(node, rewriter) != Role::real) {
    return false;
  }
  const std::vector<Node>& nodes = rewriter.graph().nodes;
  const auto before = std::ssize(nodes);
  const ValueId result = spell_any_layer(node, rewriter);
  const auto stays_real = [&](const Node& part) { return role_of(part, rewriter) == Role::real; };
  if (result == kNoValue || std::any_of(nodes.begin() + before, nodes.end(), stays_real)) {
    return false;
  }
  rewriter.finish(result);
  return true;
}

}  // namespace lamina::int16
