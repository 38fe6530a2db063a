// The graphs are well conditioned by construction, so that the usual tolerance holds for all:
//
// - Every function is continuous, and none has a slope far above one. A divisor is at least 1/2,
//   and so is the square root of a normalisation's epsilon.
// - Each value has a reach, an estimate of its largest magnitude. Weights are scaled to undo it,
//   and a value that reaches too far is scaled down before anything reads it.

#include <algorithm>
#include <cmath>
#include <numeric>

#include "base/elements.h"
#include "fusion/sketch.h"

namespace lamina::test {
namespace {

class GraphDrawer {
 public:
  /// One in 48 has maps that are large enough for Winograd's kernels and for several threads.
  explicit GraphDrawer(unsigned seed)
      : is_large_(seed % 48 == 47), sketch_(seed, is_large_ ? 40'000 : 2'500) {}

  Sketch draw() && {
    values_.push_back(root());
    const int64_t moves = between(2, is_large_ ? 8 : 16);
    for (int64_t done = 0, tries = 0; done < moves && tries < 10 * moves; ++tries) {
      const size_t count = values_.size();
      const Term v = one_in(4) ? any_value() : values_.back();
      if (sketch_.attempt([&] { keep((this->*any_move())(v)); })) {
        ++done;
      } else {
        values_.resize(count);
      }
    }
    for (size_t index = 1; index < values_.size(); ++index) {
      const ValueId id = values_[index].id;
      if (index + 1 == values_.size() || (sketch_.is_read(id) ? one_in(8) : !one_in(8))) {
        sketch_.output(id);
      }
    }
    return std::move(sketch_);
  }

 private:
  using Ids = Sketch::Ids;
  using Shapes = Sketch::Shapes;

  struct Term {
    ValueId id = kNoValue;
    float reach = 1;
  };
  using Move = Term (GraphDrawer::*)(Term);

  static constexpr float kUsualReach = 4;

  int64_t between(int64_t low, int64_t high) { return sketch_.random.between(low, high); }
  bool one_in(int64_t count) { return sketch_.random.one_in(count); }
  int64_t flag() { return between(0, 1); }

  template <class T>
  T pick(std::initializer_list<T> choices) {
    return sketch_.random.pick(choices);
  }

  Move any_move() {
    using G = GraphDrawer;
    constexpr std::pair<Move, int> kShares[] = {{&G::activate, 14}, {&G::spell_activation, 6},
                                                {&G::combine, 18},  {&G::pass_on, 3},
                                                {&G::convolve, 14}, {&G::multiply, 6},
                                                {&G::attend, 2},    {&G::normalize, 5},
                                                {&G::rescale, 4},   {&G::spell_norm, 2},
                                                {&G::softmax, 2},   {&G::reduce, 3},
                                                {&G::pool, 3},      {&G::pad, 3},
                                                {&G::transpose, 4}, {&G::reshape, 5},
                                                {&G::slice, 3},     {&G::split, 3},
                                                {&G::concat, 6},    {&G::resample, 2},
                                                {&G::restart, 1},   {&G::residual, 5},
                                                {&G::branch, 4},    {&G::shift, 3}};
    int total = 0;
    for (const auto& [move, share] : kShares) {
      total += share;
    }
    const auto* entry = kShares;
    for (int64_t left = between(1, total); left > entry->second; ++entry) {
      left -= entry->second;
    }
    return entry->first;
  }

  // What the moves are made with.

  Shape shape(Term v) const { return sketch_.shape(v.id); }
  int64_t rank(Term v) const { return std::ssize(sketch_.shape(v.id)); }

  static void require(bool holds) {
    if (!holds) {
      throw InvalidInput("the move does not suit the value");
    }
  }

  int64_t any_axis(Term v) {
    require(rank(v) > 0);
    return rank(v) > 2 && one_in(2) ? 1 : between(0, rank(v) - 1);
  }

  int64_t fixed_size(Term v, int64_t axis) const {
    require(axis >= 0 && axis < rank(v) && sketch_.is_fixed(v.id, axis));
    return shape(v)[axis];
  }

  int64_t any_width() { return is_large_ ? pick({8, 16, 24}) : pick({1, 2, 3, 4, 4, 6, 8, 17}); }

  Term any_value() { return values_[between(0, std::ssize(values_) - 1)]; }

  ValueId op(const std::string& type, const Ids& inputs, Attributes attributes = {}) {
    return sketch_.nodes(type, inputs, 1, std::move(attributes))[0];
  }

  ValueId either_way(const std::string& type, const Ids& pair) {
    return op(type, one_in(2) ? pair : Ids{pair[1], pair[0]});
  }

  ValueId number(float value) { return sketch_.constant(make_tensor<float>({}, {value})); }

  ValueId integers(const Shape& values) {
    return sketch_.constant(make_tensor({std::ssize(values)}, values));
  }

  /// Mostly a constant.
  ValueId weight(const Shape& sizes, float low = -1, float high = 1) {
    return one_in(10) ? sketch_.input({sizes, sizes, sizes}, low, high)
                      : sketch_.constant(sketch_.random.uniform(sizes, low, high));
  }

  /// For sums of `terms` products with `v`.
  ValueId matrix(const Shape& sizes, int64_t terms, Term v) {
    const float bound = 3 / std::sqrt(static_cast<float>(terms)) / std::max(v.reach, 1.F);
    return weight(sizes, -bound, bound);
  }

  /// Lets later moves, and the outputs, have the value.
  Term keep(Term v) {
    if (v.reach > 2 * kUsualReach) {
      v = {op("Mul", {v.id, number(kUsualReach / v.reach)}), kUsualReach};
    }
    return values_.emplace_back(v);
  }

  /// A step inside a pattern, which now and then has a reader outside it.
  ValueId inner(ValueId id, float reach) {
    if (one_in(10) && reach <= 2 * kUsualReach) {
      values_.push_back({id, reach});
    }
    return id;
  }

  /// Later runs mostly keep the axes of size one, and so the program.
  Term root() {
    const int64_t axes = is_large_ ? 4 : pick({2, 3, 3, 4, 4, 4, 4, 5});
    const auto any_size = [&](int64_t axis, int64_t least) {
      return axis == 0   ? between(least, 2)
             : is_large_ ? between(12, 26)
                         : between(least, 12 - 2 * axes + 3);
    };
    Shapes shapes;
    for (int64_t axis = 0; axis < axes; ++axis) {
      const bool varies = axis != 1 && !one_in(3);
      int64_t size = axis == 1 ? any_width() : any_size(axis, 1);
      for (Shape& one : shapes) {
        one.push_back(size);
        if (varies && !one_in(3)) {
          size = one_in(6) ? any_size(axis, 1) : size == 1 ? 1 : any_size(axis, 2);
        }
      }
    }
    return {sketch_.input(shapes, -2, 2), 2};
  }

  /// A new tensor that broadcasts with `v`. If it `may_grow`, it is sometimes larger than `v`, in
  /// one run or in all.
  ValueId operand(Term v, float low, float high, bool may_grow = true) {
    const bool is_constant = one_in(2);
    const int64_t kind = between(0, 5);
    Shapes shapes = sketch_.shapes(v.id);
    for (int64_t axis = 0; axis < rank(v); ++axis) {
      const bool single = kind == 1 || (kind == 2 && axis != 1) ||
                          (kind == 3 && axis + 1 < rank(v)) || (kind == 4 && one_in(2)) ||
                          (is_constant && !sketch_.is_fixed(v.id, axis));
      for (Shape& one : shapes) {
        const int64_t whole = one[axis];
        one[axis] = single ? 1 : whole;
        if (!is_constant && one_in(24)) {
          one[axis] = may_grow && whole == 1 ? 3 : single ? whole : 1;
        }
      }
    }
    const auto starts_single = [](const Shape& one) { return !one.empty() && one[0] == 1; };
    while (std::ranges::all_of(shapes, starts_single) && !one_in(3)) {
      std::ranges::for_each(shapes, [](Shape& one) { one.erase(one.begin()); });
    }
    if (may_grow && one_in(40)) {
      std::ranges::for_each(
          shapes, [&](Shape& one) { one.insert(one.begin(), rank(v) + 1 - std::ssize(one), 1); });
    }
    return is_constant ? sketch_.constant(sketch_.random.uniform(shapes[0], low, high))
                       : sketch_.input(shapes, low, high);
  }

  /// An earlier value for whose shapes `fits` holds in each run, or else nothing.
  template <class Fits>
  Term earlier(Term v, const Fits& fits) {
    for (int tries = 0; tries < 4; ++tries) {
      const Term other = any_value();
      bool holds = true;
      for (int run = 0; run < Sketch::kRuns; ++run) {
        holds = holds && fits(sketch_.shape(v.id, run), sketch_.shape(other.id, run));
      }
      if (holds) {
        return other;
      }
    }
    return {};
  }

  Term partner(Term v) {
    const auto fits = [](const Shape& a, const Shape& b) { return broadcast(a, b).has_value(); };
    if (one_in(16)) {
      return {op("Expand", {operand(v, -1, 1), op("Shape", {v.id})})};
    }
    const Term other = one_in(2) ? earlier(v, fits) : Term();
    return other.id != kNoValue ? other : Term{operand(v, -1, 1)};
  }

  // The moves. Each reads a value and gives another.

  Term restart(Term /*v*/) { return activate(root()); }

  Term activate(Term v) {
    switch (between(0, 6)) {
      case 0:
      case 1:
        return {op("Relu", {v.id}), v.reach};
      case 2:
        return {op("Clip", {v.id, one_in(3) ? kNoValue : number(-0.5F), number(1.5F)}), v.reach};
      case 3:
        return {op("PRelu", {v.id, operand(v, -1, 1, false)}), v.reach};
      case 4:
        return {op(pick({"Sigmoid", "Tanh", "HardSigmoid", "Softsign", "Erf"}), {v.id})};
      default:
        return {op(pick({"LeakyRelu", "Elu", "Selu", "Celu", "HardSwish", "Softplus", "Mish",
                         "Gelu", "Swish", "Abs", "Neg"}),
                   {v.id}),
                std::max(v.reach, 1.F)};
    }
  }

  Term spell_activation(Term v) {
    const ValueId x = v.id;
    const float reach = std::max(v.reach, 1.F);
    switch (between(0, 7)) {
      case 0:
        return {either_way("Mul", {x, inner(op("Sigmoid", {x}), 1)}), reach};
      case 1:
        return {either_way("Mul", {x, op("Tanh", {inner(op("Softplus", {x}), reach)})}), reach};
      case 2: {
        const ValueId curve = inner(op("Erf", {op("Div", {x, number(std::sqrt(2.F))})}), 1);
        const ValueId doubled = either_way("Mul", {x, either_way("Add", {curve, number(1)})});
        return {either_way("Mul", {inner(doubled, 2 * reach), number(0.5F)}), reach};
      }
      case 3: {
        const std::string relation = pick({"Less", "LessOrEqual", "Greater", "GreaterOrEqual"});
        const ValueId test = either_way(relation, {x, number(0)});
        // Both are zero where the choice changes.
        const ValueId other = one_in(3) ? number(0) : inner(op("Tanh", {x}), 1);
        return {op("Where", one_in(2) ? Ids{test, x, other} : Ids{test, other, x}), reach};
      }
      case 4:
        return {op("Exp", {inner(op("Neg", {op("Abs", {x})}), reach)})};
      case 5:
        return {op("Pow", {inner(op("Tanh", {x}), 1), number(pick({2.F, 3.F}))})};
      case 6:
        return {op("Max", {x, op("CastLike", {number(-0.25F), x})}), reach};
      default:
        const ValueId positive = op("Add", {op("Abs", {x}), number(1)});
        return {op(pick({"Sqrt", "Log", "Reciprocal"}), {inner(positive, reach + 1)}), 3};
    }
  }

  Term combine(Term v) {
    const Term w = partner(v);
    const float larger = std::max(v.reach, w.reach);
    switch (between(0, 8)) {
      case 0:
        return {either_way(pick({"Max", "Min"}), {v.id, w.id}), larger};
      case 1:
      case 2: {
        const Term factor = w.reach > 2 ? Term{op("Tanh", {w.id})} : w;
        return {either_way("Mul", {v.id, factor.id}), v.reach * factor.reach};
      }
      case 3: {
        const ValueId divisor =
            one_in(2) ? operand(v, 0.5F, 2) : op("Add", {op("Abs", {w.id}), number(1)});
        return {op("Div", {v.id, divisor}), 2 * v.reach};
      }
      case 4: {
        const Term third = partner(v);
        return {op(pick({"Sum", "Mean", "Max"}), {w.id, v.id, third.id}),
                v.reach + w.reach + third.reach};
      }
      default:
        return {either_way(pick({"Add", "Add", "Sub"}), {v.id, w.id}), v.reach + w.reach};
    }
  }

  Term pass_on(Term v) {
    switch (between(0, 3)) {
      case 0:
        return {op("Cast", {v.id}, {{"to", int64_t{1}}}), v.reach};
      case 1:
        return {op("CastLike", {v.id, any_value().id}), v.reach};
      default:
        return {op(pick({"Identity", "Dropout"}), {v.id}), v.reach};
    }
  }

  enum class Keeps { nothing, map, shape };

  Term convolve(Term v) { return convolution(v, one_in(3) ? Keeps::map : Keeps::nothing); }

  Term convolution(Term v, Keeps keeps) {
    require(rank(v) >= 3);
    const int64_t axes = rank(v) - 2;
    const int64_t inputs = fixed_size(v, 1);
    const int64_t groups = one_in(4) ? inputs : inputs % 2 == 0 && one_in(5) ? 2 : 1;
    const int64_t outputs = keeps == Keeps::shape || one_in(3)
                                ? inputs
                                : groups * (groups == 1 ? any_width() : between(1, 3));
    Shape kernel(axes, is_large_ ? pick({1, 3, 3, 3}) : pick({1, 3}));
    Attributes window{{"group", groups}, {"pads", Shape(2 * axes, kernel[0] / 2)}};
    if (keeps == Keeps::nothing) {
      kernel = sketch_.random.sizes(axes, 1, axes == 1 ? 7 : 3);
      window.set("strides", sketch_.random.sizes(axes, 1, 2));
      window.set("dilations", sketch_.random.sizes(axes, 1, one_in(4) ? 2 : 1));
      window.set("pads", sketch_.random.sizes(2 * axes, 0, 1));
      if (one_in(4)) {
        window.erase("pads");
        window.set("auto_pad", std::string(pick({"SAME_UPPER", "SAME_LOWER", "VALID"})));
      }
    }
    const bool transposed = one_in(5);
    const int64_t terms = element_count(kernel) * inputs / groups;
    require(terms <= 300);
    kernel.insert(kernel.begin(),
                  {transposed ? inputs : outputs, (transposed ? outputs : inputs) / groups});
    const ValueId data =
        keeps == Keeps::nothing && !transposed && one_in(4) ? inner(pad_map(v), v.reach) : v.id;
    const Ids tensors{data, matrix(kernel, terms, v), one_in(3) ? kNoValue : weight({outputs})};
    return {op(transposed ? "ConvTranspose" : "Conv", tensors, window), kUsualReach};
  }

  /// A convolution with what usually follows one.
  Term layer(Term v, Keeps keeps) {
    v = convolution(v, keeps);
    for (const Move move : {&GraphDrawer::rescale, &GraphDrawer::shift, &GraphDrawer::activate}) {
      if (one_in(2)) {
        inner(v.id, v.reach);
        v = (this->*move)(v);
      }
    }
    return v;
  }

  Term residual(Term v) {
    const Term start = one_in(2) ? keep(activate(v)) : v;
    const Term end = keep(layer(start, Keeps::shape));
    return {either_way("Add", {start.id, end.id}), start.reach + end.reach};
  }

  /// Layers side by side or one on another, which can write straight into their Concat.
  Term branch(Term v) {
    Ids parts;
    float reach = v.reach;
    if (one_in(3)) {
      parts.push_back(v.id);
    }
    for (int64_t count = between(1, 3); count > 0; --count) {
      const Term part = keep(layer(v, Keeps::map));
      parts.push_back(part.id);
      reach = std::max(reach, part.reach);
      v = one_in(3) ? part : v;
    }
    return {op("Concat", parts, {{"axis", int64_t{1}}}), reach};
  }

  /// Arithmetic with a constant for each channel, which weights can take in.
  Term shift(Term v) {
    Shape sizes{1, fixed_size(v, 1)};
    sizes.resize(rank(v), 1);
    const std::string type = pick({"Add", "Sub", "Mul", "Div"});
    const ValueId amounts = sketch_.constant(sketch_.random.uniform(sizes, 0.75F, 1.25F));
    return {type == "Div" ? op(type, {v.id, amounts}) : either_way(type, {v.id, amounts}),
            v.reach + 1};
  }

  Term multiply(Term v) {
    const int64_t width = any_width();
    if (rank(v) == 2 && !one_in(3)) {
      const int64_t turn_a = flag() * flag();
      const int64_t turn_b = flag();
      const int64_t depth = fixed_size(v, 1 - turn_a);
      const Ids tensors{v.id,
                        matrix(turn_b == 1 ? Shape{width, depth} : Shape{depth, width}, depth, v),
                        one_in(3) ? kNoValue : weight(one_in(3) ? Shape{1, width} : Shape{width})};
      const Attributes factors{{"transA", turn_a},
                               {"transB", turn_b},
                               {"alpha", pick({1.F, 1.F, 0.5F})},
                               {"beta", pick({1.F, 1.F, -0.5F})}};
      return {op("Gemm", tensors, factors), kUsualReach};
    }
    if (rank(v) >= 2 && one_in(4)) {
      const int64_t depth = fixed_size(v, rank(v) - 2);
      return {op("MatMul", {matrix({width, depth}, depth, v), v.id}), kUsualReach};
    }
    const int64_t depth = fixed_size(v, rank(v) - 1);
    Shape sizes = one_in(8) ? Shape{depth} : Shape{depth, one_in(2) ? depth : width};
    if (sizes.size() == 2 && rank(v) > 2 && one_in(4)) {
      sizes.insert(sizes.begin(), fixed_size(v, rank(v) - 3));
    }
    return {op("MatMul", {v.id, matrix(sizes, depth, v)}), kUsualReach};
  }

  Term attend(Term v) {
    require(rank(v) >= 2);
    Shape order(rank(v));
    std::iota(order.begin(), order.end(), 0);
    std::swap(order.back(), order[rank(v) - 2]);
    int64_t depth = 1;
    for (const Shape& one : sketch_.shapes(v.id)) {
      depth = std::max(depth, one.back());
    }
    const float scale = 2 / (static_cast<float>(depth) * std::max(v.reach * v.reach, 1.F));
    const ValueId keys = inner(op("Transpose", {v.id}, {{"perm", order}}), v.reach);
    ValueId scores = inner(either_way("Mul", {op("MatMul", {v.id, keys}), number(scale)}), 2);
    if (one_in(2)) {
      scores = either_way("Add", {scores, operand({scores}, -1, 1)});
    }
    return {op("MatMul", {inner(op("Softmax", {scores}), 1), v.id}), v.reach};
  }

  Term normalize(Term v) {
    Attributes attributes{{"epsilon", 0.25F}};
    if (rank(v) >= 3 && one_in(2)) {
      const Shape channels{fixed_size(v, 1)};
      const bool grouped = channels[0] % 2 == 0 && one_in(3);
      if (grouped) {
        attributes.set("num_groups", int64_t{2});
      }
      return {op(grouped ? "GroupNormalization" : "InstanceNormalization",
                 {v.id, weight(channels), weight(channels)}, attributes),
              kUsualReach};
    }
    const int64_t axis = one_in(3) ? any_axis(v) : rank(v) - 1;
    require(axis >= 0);
    attributes.set("axis", axis);
    const Shape sizes{sketch_.is_fixed(v.id, rank(v) - 1) ? shape(v).back() : 1};
    const bool centres = !one_in(3);
    Ids tensors{v.id, weight(sizes)};
    if (centres && !one_in(3)) {
      tensors.push_back(weight(sizes));
    }
    return {op(centres ? "LayerNormalization" : "RMSNormalization", tensors, attributes),
            kUsualReach};
  }

  Term spell_norm(Term v) {
    const auto mean = [&](ValueId id) { return op("ReduceMean", {id, integers({-1})}); };
    const ValueId centred =
        one_in(3) ? v.id : inner(op("Sub", {v.id, inner(mean(v.id), v.reach)}), 2 * v.reach);
    const ValueId square =
        one_in(2) ? op("Pow", {centred, number(2)}) : op("Mul", {centred, centred});
    const ValueId root = op("Sqrt", {either_way("Add", {mean(square), number(0.25F)})});
    const ValueId unit = inner(op("Div", {centred, inner(root, 2 * v.reach)}), kUsualReach);
    return {one_in(3) ? unit : either_way("Mul", {unit, operand(v, -1, 1)}), kUsualReach};
  }

  Term rescale(Term v) {
    const Shape channels{fixed_size(v, 1)};
    const auto any = [&](float low, float high) {
      return sketch_.constant(sketch_.random.uniform(channels, low, high));
    };
    return {op("BatchNormalization", {v.id, any(-1, 1), any(-1, 1), any(-1, 1), any(1, 2)}),
            v.reach + 2};
  }

  Term softmax(Term v) {
    const Attributes axis{{"axis", any_axis(v)}};
    return one_in(3) ? Term{op("LogSoftmax", {v.id}, axis), 2 * v.reach + 4}
                     : Term{op("Softmax", {v.id}, axis)};
  }

  Term reduce(Term v) {
    Shape axes{any_axis(v)};
    if (axes[0] + 1 < rank(v) && one_in(2)) {
      axes.push_back(between(axes[0] + 1, rank(v) - 1));
    }
    int64_t terms = 1;
    for (const Shape& one : sketch_.shapes(v.id)) {
      terms = std::max(terms, one[axes[0]] * (axes.size() == 2 ? one[axes[1]] : 1));
    }
    const std::string type =
        pick({"ReduceMean", "ReduceMax", "ReduceMin", "ReduceSum", "ReduceL2"});
    const bool sums = type == "ReduceSum" || type == "ReduceL2";
    const Attributes keeps{{"keepdims", int64_t{one_in(4) ? 0 : 1}}};
    return {op(type, {v.id, integers(axes)}, keeps),
            v.reach * (sums ? static_cast<float>(terms) : 1)};
  }

  Term pool(Term v) {
    require(rank(v) >= 3);
    const int64_t axes = rank(v) - 2;
    if (one_in(3)) {
      return {op(pick({"GlobalAveragePool", "GlobalMaxPool"}), {v.id}), v.reach};
    }
    Attributes window{{"kernel_shape", Shape(axes, 3)}, {"pads", Shape(2 * axes, 1)}};
    if (one_in(2)) {
      window = {{"kernel_shape", sketch_.random.sizes(axes, 2, 3)},
                {"strides", sketch_.random.sizes(axes, 1, 2)},
                {"pads", sketch_.random.sizes(2 * axes, 0, 1)},
                {"ceil_mode", flag()}};
    }
    return {op(pick({"MaxPool", "AveragePool"}), {v.id}, window), v.reach};
  }

  ValueId pad_by(Term v, const Shape& amounts) {
    const std::string mode = pick({"constant", "constant", "reflect", "edge", "wrap"});
    const ValueId filler = mode == "constant" && one_in(3) ? number(0.5F) : kNoValue;
    return op("Pad", {v.id, integers(amounts), filler}, {{"mode", mode}});
  }

  ValueId pad_map(Term v) {
    Shape amounts = sketch_.random.sizes(2 * rank(v), 0, 1);
    amounts[0] = amounts[1] = amounts[rank(v)] = amounts[rank(v) + 1] = 0;
    return pad_by(v, amounts);
  }

  Term pad(Term v) {
    Shape amounts(2 * rank(v), 0);
    for (int count = 0; count < 3; ++count) {
      const int64_t axis = any_axis(v);
      const int64_t side = flag();
      // It crops only where something is left, as a backend's kernel may require.
      const bool may_crop = std::ranges::all_of(sketch_.shapes(v.id),
                                                [&](const Shape& one) { return one[axis] > 2; });
      amounts[axis + side * rank(v)] = between(may_crop ? -1 : 0, 2);
    }
    return {pad_by(v, amounts), std::max(v.reach, 1.F)};
  }

  Term transpose(Term v) {
    require(rank(v) >= 2);
    return {op("Transpose", {v.id}, {{"perm", sketch_.random.permutation(rank(v))}}), v.reach};
  }

  Term reshape(Term v) {
    const int64_t axis = any_axis(v);
    Shape sizes(axis, 0);
    switch (between(0, 6)) {
      case 0:
        return {op("Flatten", {v.id}, {{"axis", axis}}), v.reach};
      case 1:
        return {op(shape(v)[axis] == 1 ? "Squeeze" : "Unsqueeze", {v.id, integers({axis})}),
                v.reach};
      case 2: {
        const Term like = earlier(
            v, [](const Shape& a, const Shape& b) { return element_count(a) == element_count(b); });
        require(like.id != kNoValue && rank(like) > 0);
        return {op("Reshape", {transpose(v).id, op("Shape", {like.id})}), v.reach};
      }
      case 3:
        return {op("Expand", {v.id, op("Shape", {any_value().id})}), v.reach};
      case 4:
        sizes.insert(sizes.end(), {-1, fixed_size(v, rank(v) - 1)});
        break;
      case 5:
        sizes.insert(sizes.end(), {2, -1});
        break;
      default:
        sizes.push_back(-1);
    }
    return {op("Reshape", {v.id, integers(sizes)}), v.reach};
  }

  Term slice(Term v) {
    const int64_t axis = any_axis(v);
    if (one_in(5)) {
      const ValueId index =
          one_in(2) ? sketch_.constant(make_tensor<int64_t>({}, {-1})) : integers({0, -1, 0});
      return {op("Gather", {v.id, index}, {{"axis", axis}}), v.reach};
    }
    const int64_t step = pick({1, 1, 1, 2, -1});
    const int64_t first = step > 0 ? between(0, 2) : -1;
    const int64_t end = step < 0 ? -1000 : pick({-1, 3, 1000});
    return {
        op("Slice", {v.id, integers({first}), integers({end}), integers({axis}), integers({step})}),
        v.reach};
  }

  Term split(Term v) {
    const int64_t axis = any_axis(v);
    const int64_t size = fixed_size(v, axis);
    require(size > 1);
    const int64_t first = one_in(2) ? size / 2 : between(1, size - 1);
    const Ids parts =
        sketch_.nodes("Split", {v.id, integers({first, size - first})}, 2, {{"axis", axis}});
    const int64_t last = flag();
    keep({parts[1 - last], v.reach});
    return {parts[last], v.reach};
  }

  Term concat(Term v) {
    const int64_t axis = any_axis(v);
    const auto fits = [&](const Shape& a, Shape b) {
      if (a.size() == b.size()) {
        b[axis] = a[axis];
      }
      return a == b;
    };
    Ids parts{v.id};
    float reach = v.reach;
    for (int64_t count = between(1, 2); count > 0; --count) {
      Term part = earlier(v, fits);
      part = part.id == kNoValue || one_in(4) ? keep(activate(v)) : part;
      parts.insert(parts.begin() + between(0, std::ssize(parts)), part.id);
      reach = std::max(reach, part.reach);
    }
    return {op("Concat", parts, {{"axis", axis}}), reach};
  }

  Term resample(Term v) {
    require(rank(v) == 4);
    if (one_in(3)) {
      return {op(pick({"DepthToSpace", "SpaceToDepth"}), {v.id}, {{"blocksize", int64_t{2}}}),
              v.reach};
    }
    const ValueId scales = sketch_.constant(make_tensor<float>({4}, {1, 1, 2, 2}));
    const Attributes mode{{"mode", std::string(pick({"nearest", "linear"}))}};
    return {op("Resize", {v.id, kNoValue, scales}, mode), v.reach};
  }

  bool is_large_;
  Sketch sketch_;
  std::vector<Term> values_;
};

}  // namespace

Sketch draw_graph(unsigned seed) {
  return GraphDrawer(seed).draw();
}

}  // namespace lamina::test
