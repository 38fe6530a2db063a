#include "backends/int16/lowering/sums.h"

#include <utility>

#include "passes/passes.h"

namespace lamina::int16 {
namespace {

constexpr double kLargestWeight = 32767;

bool rounds_well(double weight) {
  return weight > 0.5 && std::abs(weight - std::round(weight)) <= weight / 4096;
}

class SumLowering {
 public:
  SumLowering(const Node& node, Forms& forms, const Rewriter& rewriter, const Uses& uses)
      : node_(node),
        forms_(forms),
        scaling_(forms.scaling()),
        rewriter_(rewriter),
        uses_(uses),
        result_(node.outputs[0]),
        addend_(node.inputs[0]),
        other_(node.inputs[1]) {
    if (node.type == "Add" && is_wide(other_) &&
        (!is_wide(addend_) || is_larger(other_, addend_))) {
      std::swap(addend_, other_);
    }
    limit_ = scaling_.sum_scale_limit(result_, capacity(addend_) + capacity(other_));
  }

  void run() {
    if (!is_wide(addend_) || !(add_product() || add_to_wide())) {
      add_narrow_ones();
    }
  }

 private:
  bool is_wide(ValueId id) const { return forms_.width(id) == Forms::Width::wide; }
  bool is_private(ValueId id) const { return uses_.sole_reader(id) != Uses::kNone; }

  double capacity(ValueId id) {
    return is_wide(id) ? 0x1p31 / forms_.wide_scale(id) : 32768 / scaling_.scale(id);
  }

  /// The larger keeps its 32 bits, since it would lose more in 16.
  bool is_larger(ValueId a, ValueId b) {
    return scaling_.range(a) && scaling_.range(b) ? scaling_.range(a) > scaling_.range(b)
                                                  : capacity(a) > capacity(b);
  }

  void finish(Linear linear, double scale, ValueId addend) {
    linear.layer.shape = rewriter_.shape(result_);
    linear.name = node_.name;
    add_origins(linear.origins, node_.origins);
    forms_.define_sum(result_, linear, scale, addend);
  }

  Linear weighted(ValueId integer) const {
    return forms_.times(integer, node_.type == "Sub" ? -1 : 1);
  }

  /// Two products of one scale, as in a power spectrum, add up with nothing rounded.
  bool add_product() {
    const Linear* product = forms_.waiting(other_);
    const double scale = forms_.wide_scale(addend_);
    if (node_.type != "Add" || product == nullptr || !product->is_product() || other_ == addend_ ||
        !is_private(other_) || forms_.wide_scale(other_) != scale || scale > 4 * limit_) {
      return false;
    }
    finish(*product, scale, forms_.wide(addend_));
    return true;
  }

  bool add_to_wide() {
    double narrow_scale = scaling_.scale(other_);
    const double own = forms_.wide_scale(addend_);
    const double most = std::min({own, limit_, kLargestWeight * narrow_scale});
    const double multiple = std::floor(most / narrow_scale * (1 + 1e-12)) * narrow_scale;
    // Other readers of the addend are not to pay much for this sum.
    if (multiple > 0 && (is_private(addend_) || multiple * 16 >= own)) {
      forms_.prefer_scale(addend_, std::min(multiple, own));
    }
    const double scale = forms_.wide_scale(addend_);
    if (scale > 2 * limit_ || scale / narrow_scale >= kLargestWeight + 0.5) {
      return false;
    }
    if (!rounds_well(scale / narrow_scale)) {
      narrow_scale = scale / std::ceil(scale / narrow_scale);
    }
    const ValueId addend = forms_.wide(addend_);
    finish(weighted(forms_.narrow_at(other_, narrow_scale)), scale, addend);
    return true;
  }

  /// The finer of the two gets a power of two as its weight, so that it is exact.
  void add_narrow_ones() {
    const double coarser = std::min(scaling_.scale(addend_), scaling_.scale(other_));
    const double most = std::min(kUnitWeight * coarser, limit_);
    const double finer = std::min(std::max(scaling_.scale(addend_), scaling_.scale(other_)), most);
    const double scale = finer * std::exp2(std::floor(std::log2(most / finer)));
    const auto operand = [&](ValueId id) {
      const double weight = scale / scaling_.scale(id);
      return rounds_well(weight) ? forms_.narrow(id)
                                 : forms_.narrow_at(id, scale / std::ceil(weight));
    };
    Linear unit = forms_.times(operand(addend_), 1);
    unit.layer.is_inserted = true;
    const ValueId addend = forms_.add_layer(unit, scale, addend_);
    finish(weighted(operand(other_)), scale, addend);
  }

  const Node& node_;
  Forms& forms_;
  const Scaling& scaling_;
  const Rewriter& rewriter_;
  const Uses& uses_;
  ValueId result_;
  ValueId addend_;
  ValueId other_;
  /// The largest scale that leaves the result its room.
  double limit_ = 0;
};

}  // namespace

void lower_sum(const Node& node, Forms& forms, const Rewriter& rewriter, const Uses& uses) {
  SumLowering(node, forms, rewriter, uses).run();
}

}  // namespace lamina::int16
