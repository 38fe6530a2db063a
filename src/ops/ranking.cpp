#include "ops/ranking.h"

#include <algorithm>
#include <bit>

#include "ops/checks.h"
#include "ops/family.h"
#include "ops/movement.h"
#include "ops/numbers.h"

namespace lamina {
namespace {

constexpr int64_t kFirst = std::numeric_limits<int64_t>::min();
constexpr int64_t kLast = std::numeric_limits<int64_t>::max();

/// For each element an integer, such that the best comes first in their order. NaN is the largest,
/// as in NumPy's sort, unless it always wins, as in NumPy's argmin.
std::vector<int64_t> sort_keys(const Tensor& tensor, bool largest_first, bool nan_wins) {
  std::vector<int64_t> keys;
  if (is_floating(tensor.dtype())) {
    for (const double value : to_doubles(tensor)) {
      // Magnitudes are ordered as their bits are.
      const auto magnitude = std::bit_cast<int64_t>(std::abs(value));
      const int64_t nan = nan_wins && !largest_first ? kFirst : kLast;
      keys.push_back(std::isnan(value) ? nan : value < 0 ? -magnitude : magnitude);
    }
  } else {
    keys = to_integers(tensor);
  }
  const int64_t flip = (is_unsigned(tensor.dtype()) ? kFirst : 0) ^ (largest_first ? -1 : 0);
  for (int64_t& key : keys) {
    key ^= flip;
  }
  return keys;
}

}  // namespace

ArgBest::ArgBest(const Node& node)
    : axis(node.attributes.get<int64_t>("axis", 0)),
      largest(node.type == "ArgMax"),
      keep_axis(flag(node.attributes, "keepdims", true)),
      last_of_equals(flag(node.attributes, "select_last_index")) {}

std::vector<TensorType> ArgBest::infer(const Arguments& inputs) const {
  const Fact& x = inputs[0];
  const int64_t along = resolve_axis(axis, x);
  Shape shape = x.shape;
  shape[along] = 1;
  if (x.shape[along] == 0 && element_count(shape) > 0) {
    fail<InvalidInput>("axis {} of {} has no element to choose", along, x.label());
  }
  if (!keep_axis) {
    shape.erase(shape.begin() + along);
  }
  return one_output(DType::int64, std::move(shape));
}

void ArgBest::run(const Arguments& inputs, const Arguments& outputs) const {
  const Lanes lanes(inputs[0].shape, resolve_axis(axis, inputs[0]));
  const std::vector<int64_t> keys = sort_keys(inputs[0].value, largest, true);
  auto* y = outputs[0].value.data<int64_t>();
  for (int64_t lane = 0; lane < lanes.count(); ++lane) {
    y[lane] = 0;
    for (int64_t i = 1; i < lanes.length; ++i) {
      const int64_t key = keys[lanes.at(lane, i)];
      const int64_t best = keys[lanes.at(lane, y[lane])];
      y[lane] = key < best || (key == best && last_of_equals) ? i : y[lane];
    }
  }
}

TopK::TopK(const Node& node)
    : axis(node.attributes.get<int64_t>("axis", -1)),
      largest(flag(node.attributes, "largest", true)) {}

Need TopK::need(std::size_t input) const {
  return data_then_parameters(input);
}

std::vector<TensorType> TopK::infer(const Arguments& inputs) const {
  const Fact& x = inputs[0];
  const int64_t along = resolve_axis(axis, x);
  const int64_t k = integer_scalar(inputs[1]);
  if (k < 0 || k > x.shape[along]) {
    fail<InvalidInput>("cannot take {} elements from axis {} of {}", k, along, x.label());
  }
  Shape shape = x.shape;
  shape[along] = k;
  return {{x.dtype, shape}, {DType::int64, shape}};
}

void TopK::run(const Arguments& inputs, const Arguments& outputs) const {
  const int64_t along = resolve_axis(axis, inputs[0]);
  const Lanes from(inputs[0].shape, along);
  const Lanes to(outputs.first().shape, along);
  const std::vector<int64_t> keys = sort_keys(inputs[0].value, largest, false);
  std::vector<int64_t> indices(outputs.first().size());
  std::vector<std::pair<int64_t, int64_t>> ranked(from.length);
  for (int64_t lane = 0; lane < from.count(); ++lane) {
    for (int64_t i = 0; i < from.length; ++i) {
      ranked[i] = {keys[from.at(lane, i)], i};
    }
    std::partial_sort(ranked.begin(), ranked.begin() + to.length, ranked.end());
    for (int64_t i = 0; i < to.length; ++i) {
      const int64_t index = ranked[i].second;
      if (outputs.has(0)) {
        copy_elements(inputs[0].value, from.at(lane, index), outputs[0].value, to.at(lane, i));
      }
      indices[to.at(lane, i)] = index;
    }
  }
  if (outputs.has(1)) {
    store(indices, outputs[1].value);
  }
}

Family ranking_operators() {
  return {
      {"ArgMax", 1, 1, 1, factory<ArgBest>},
      {"ArgMin", 1, 1, 1, factory<ArgBest>},
      {"TopK", 2, 2, 2, factory<TopK>},
  };
}

}  // namespace lamina
