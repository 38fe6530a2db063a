// CumSum and Trilu.

#include <cstring>

#include "backends/cpu/tasks.h"
#include "backends/cpu/typed.h"
#include "ops/checks.h"

namespace lamina::cpu {
namespace {

/// Over dense tensors of [outer, length, inner].
struct CumulativeSumKernel {
  static constexpr int64_t kMostColumns = 256;

  /// Integers come as unsigned, which wrap.
  template <class T, class Sum>
  void sum_columns(const Frame& frame, int64_t plane, Range range) const {
    const int64_t start = (plane * length + (reverse ? length - 1 : 0)) * inner + range.first;
    const T* from = frame.at<const T>(input) + start;
    T* to = frame.at<T>(output) + start;
    const int64_t step = reverse ? -inner : inner;
    int64_t rows = length;
    if (exclusive) {
      std::fill_n(to, range.count, T{0});
      to += --rows > 0 ? step : 0;
    }
    if (range.count == 1) {
      Sum sum = 0;
      for (int64_t row = 0; row < rows; ++row) {
        to[row * step] = static_cast<T>(sum += from[row * step]);
      }
      return;
    }
    std::array<Sum, kMostColumns> sums;
    std::fill_n(sums.begin(), range.count, 0);
    for (int64_t row = 0; row < rows; ++row) {
      for (int64_t column = 0; column < range.count; ++column) {
        to[row * step + column] = static_cast<T>(sums[column] += from[row * step + column]);
      }
    }
  }

  void operator()(const Frame& frame) const {
    using Kernel = CumulativeSumKernel;
    const auto sum = dtype == DType::float32   ? &Kernel::sum_columns<float, double>
                     : dtype == DType::float64 ? &Kernel::sum_columns<double, double>
                     : size_of(dtype) == 4     ? &Kernel::sum_columns<uint32_t, uint32_t>
                                               : &Kernel::sum_columns<uint64_t, uint64_t>;
    const Pieces columns(inner, kMostColumns);
    for_each_item(frame.team, outer * columns.count(), length * columns.size(),
                  [&](int64_t item, int /*thread*/) {
                    (this->*sum)(frame, item / columns.count(), columns[item % columns.count()]);
                  });
  }

  DType dtype;
  bool exclusive;
  bool reverse;
  int64_t outer;
  int64_t length;
  int64_t inner;
  Address input;
  Address output;
};

struct TriangleKernel {
  void operator()(const Frame& frame) const {
    int64_t diagonal = 0;
    if (given_diagonal) {
      diagonal = is_wide ? *frame.at<const int64_t>(*given_diagonal)
                         : *frame.at<const int32_t>(*given_diagonal);
      diagonal = std::clamp(diagonal, -rows - 1, columns);
    }
    const int64_t row_bytes = columns * element_size;
    for_each_item(frame.team, all_rows, columns, [&](int64_t row, int /*thread*/) {
      const int64_t edge =
          std::clamp<int64_t>(row % rows + diagonal + (upper ? 0 : 1), 0, columns) * element_size;
      const Range kept = upper ? Range{edge, row_bytes - edge} : Range{0, edge};
      std::byte* to = frame.at<std::byte>(output) + row * row_bytes;
      std::memcpy(
          to + kept.first,
          frame.at<const std::byte>(input) + input_rows.offset(row) * element_size + kept.first,
          kept.count);
      std::memset(to + (upper ? 0 : edge), 0, row_bytes - kept.count);
    });
  }

  bool upper;
  int64_t element_size;
  int64_t all_rows;
  int64_t rows;
  int64_t columns;
  Walk input_rows;
  Address input;
  Address output;
  std::optional<Address> given_diagonal;
  bool is_wide = false;
};

}  // namespace

bool takes_cumulative_sum(const Node& node, const Facts& facts) {
  return size_of(facts[node.inputs[0]].dtype) >= 4;
}

void lower_cumulative_sum(Lowering& lowering, const Node& node) {
  StepBuilder step = lowering.start(node);
  const Fact& x = lowering.fact(node.inputs[0]);
  const int64_t axis = resolve_axis(integer_scalar(lowering.fact(node.inputs[1])), x);
  const Order order = lowering.order(node.inputs[0]);
  const Strides dense = strides_in(x.shape, order);
  const Placement source = lowering.builder.laid_out(
      node.inputs[0],
      [&](const Strides& strides) { return joint_stride(x.shape, strides, order) == 1; }, dense);
  const CumulativeSumKernel kernel{
      x.dtype,
      flag(node.attributes, "exclusive"),
      flag(node.attributes, "reverse"),
      x.size() / x.shape[axis] / dense[axis],
      x.shape[axis],
      dense[axis],
      step.read(node.inputs[0], source),
      step.write(node.outputs[0], lowering.builder.allocate(node.outputs[0], dense))};
  step.finish("cumulative_sum", flushing(kernel));
}

void lower_triangle(Lowering& lowering, const Node& node) {
  StepBuilder step = lowering.start(node);
  const Fact& x = lowering.fact(node.inputs[0]);
  const int64_t columns = x.shape.back();
  const Strides dense = dense_strides(x.shape);
  const Placement source = lowering.builder.laid_out(
      node.inputs[0], [&](const Strides& strides) { return columns == 1 || strides.back() == 1; },
      dense);
  TriangleKernel kernel{
      flag(node.attributes, "upper", true),
      static_cast<int64_t>(size_of(x.dtype)),
      x.size() / columns,
      x.shape[x.rank() - 2],
      columns,
      Walk(x.shape, source.strides, row_major(x.rank() - 1)),
      step.read(node.inputs[0], source),
      step.write(node.outputs[0], lowering.builder.allocate(node.outputs[0], dense))};
  if (const ValueId id = node.input(1); id != kNoValue) {
    kernel.given_diagonal = step.read(id, lowering.builder.placement(id));
    kernel.is_wide = lowering.fact(id).dtype == DType::int64;
  }
  step.finish("triangle", std::move(kernel));
}

}  // namespace lamina::cpu
