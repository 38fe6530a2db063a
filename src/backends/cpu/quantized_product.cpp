// Convolutions and matrix products of bytes. Each task copies the inputs of some rows side by side,
// sums a few panels at a time, and turns those sums into the result while they are in cache.

#include <cstring>

#include "backends/cpu/quantized_finisher.h"
#include "backends/cpu/quantized_weights.h"
#include "backends/cpu/quantized_windows.h"

namespace lamina::cpu {
namespace {

/// The rows and columns of sums that are held at a time: 15 KiB of the first-level cache. Each
/// height of a register tile divides the rows.
constexpr int64_t kSumRows = 60;
constexpr int64_t kSumColumns = 64;

Sizes matrix_batch(const Fact& fact) {
  return Sizes(fact.shape).first(std::max<int64_t>(fact.rank() - 2, 0));
}

class ByteMultiplier {
 public:
  ByteMultiplier(Lowering& lowering, StepBuilder& step, const Node& node,
                 const ByteWindows& windows, const ByteMatrices& matrices)
      : kernels_(&quantized_kernels(lowering.kernels.isa)),
        windows_(windows),
        matrices_(matrices),
        panels_(lowering, step, input_for(node, ProductRole::w), matrices),
        x_zero_(lowering, step, input_for(node, ProductRole::x_zero)),
        w_zero_(lowering, step, input_for(node, ProductRole::w_zero)),
        w_shift_(lowering.fact(input_for(node, ProductRole::w)).dtype == DType::uint8 ? 128 : 0),
        finisher_(lowering, step, node),
        has_groups_(operator_as<QuantizedProduct>(node)->conv() != nullptr),
        products_(matrices.count),
        product_rows_(windows.rows()) {
    if (!has_groups_ && matrices.count > 1) {
      pair_matrices(lowering.fact(node.inputs[0]), lowering.fact(input_for(node, ProductRole::w)));
    }
    cut_into_tasks(lowering);
    step.need_scratch(windows_.table_bytes() + 2 * kSumBytes + rows_.size() * staged_stride(true));
  }

  void operator()(const Frame& frame) const {
    const int64_t tasks = rows_.count() * products_ * columns_.count();
    frame.team.parallel(tasks, [&](int64_t index, int thread) {
      // Groups read the same pixels, and the blocks of one matrix of a batch the same weights.
      const int64_t block = index / columns_.count();
      run_task(frame, thread, has_groups_ ? block % products_ : block / rows_.count(),
               rows_[has_groups_ ? block / products_ : block % rows_.count()],
               columns_[index % columns_.count()]);
    });
  }

 private:
  static constexpr int64_t kSumBytes = kSumRows * kSumColumns * sizeof(int32_t);

  void pair_matrices(const Fact& x, const Fact& w) {
    const Shape batch = *broadcast(matrix_batch(x), matrix_batch(w));
    const auto walk = [&](Sizes own) {
      return Walk(batch, broadcast_strides(own, dense_strides(own), batch),
                  row_major(batch.size()));
    };
    x_matrices_ = walk(matrix_batch(x));
    w_matrices_ = walk(matrix_batch(w));
    products_ = element_count(batch);
    product_rows_ = x.rank() > 1 ? x.shape[x.rank() - 2] : 1;
  }

  void cut_into_tasks(const Lowering& lowering) {
    // The inputs of a task are read once for each panel, so they should stay in cache.
    const int64_t fitting = lowering.processor.level2_bytes / 2 / matrices_.depth();
    rows_ = Pieces(product_rows_, std::clamp<int64_t>(fitting, 12, kSumRows));
    const int threads = lowering.builder.threads();
    // Each range of columns copies the inputs anew, so there are only as many as the threads need.
    constexpr int64_t kTaskProducts = 1 << 18;
    const int64_t worthwhile =
        std::max<int64_t>(rows_.size(), 4) * matrices_.depth() * matrices_.columns / kTaskProducts;
    const int64_t wanted = threads > 1 ? divide_up(4 * threads, rows_.count() * products_) : 1;
    const int64_t ranges = std::max<int64_t>(std::min(wanted, worthwhile), 1);
    columns_ = Pieces(matrices_.columns, divide_up(matrices_.columns, ranges),
                      std::max(kernels_->panel_columns, kSumColumns / 2));
  }

  /// An odd number of cache lines, so that the rows of a tile fall into different sets.
  int64_t staged_stride(bool widens) const {
    const int64_t bytes = matrices_.depth() * (widens ? 2 : 1);
    return bytes <= 32 ? 32 : (divide_up(bytes, 64) | 1) * 64;
  }

  /// Makes each row's inputs adjacent and unsigned. What follows them meets only zero weights.
  void stage(const Frame& frame, int thread, Range rows, int64_t first_channel, bool widens,
             const ByteProduct& product, uint8_t* staged) const {
    const int64_t channels = matrices_.channels;
    const int64_t size = widens ? 2 : 1;
    const int64_t stride = product.input_stride;
    windows_.visit(frame, thread, rows, [&](int64_t row, const ByteWindow& window) {
      for (int64_t tap = 0, joined = 1; tap < window.tap_count; tap += joined) {
        const uint8_t* from = window.taps[tap];
        const auto follows = [&](const uint8_t* next) {
          return from == nullptr ? next == nullptr
                                 : next != nullptr && next - from == joined * channels;
        };
        for (joined = 1; tap + joined < window.tap_count && follows(window.taps[tap + joined]);) {
          ++joined;
        }
        uint8_t* to = staged + row * stride + tap * channels * size;
        if (from != nullptr) {
          kernels_->stage(from + first_channel, window.step, window.count, joined * channels,
                          window.is_signed ? 0x80 : 0, widens, to, stride);
        } else {
          kernels_->stage(nullptr, 0, window.count, joined * channels, product.zero, widens, to,
                          stride);
        }
      }
    });
  }

  void run_task(const Frame& frame, int thread, int64_t index, Range rows, Range columns) const {
    uint8_t* scratch = frame.scratch<uint8_t>(thread) + windows_.table_bytes();
    auto* sum_data = reinterpret_cast<int32_t*>(scratch);
    auto* spare = reinterpret_cast<float*>(scratch + kSumBytes);
    const int64_t matrix = has_groups_ ? index : w_matrices_.offset(index);
    const int64_t first_channel = has_groups_ ? index * matrices_.channels : 0;
    const int64_t first_column = has_groups_ ? index * matrices_.columns : 0;
    const int64_t output_row = rows.first + (has_groups_ ? 0 : index * product_rows_);
    rows.first += x_matrices_.offset(index) * product_rows_;

    const Dot dot = panels_.dot(frame);
    const bool widens = dot == Dot::pairs;
    ByteProduct product{.zero = x_zero_.zero(frame) + (windows_.is_signed() ? 128 : 0)};
    const Pixels* plain = windows_.plain_rows();
    if (plain != nullptr && !widens && !windows_.is_signed() && matrices_.depth() % 4 == 0) {
      product.inputs =
          frame.at<const uint8_t>(plain->address) + rows.first * plain->stride + first_channel;
      product.input_stride = plain->stride;
    } else {
      product.inputs = scratch + 2 * kSumBytes;
      product.input_stride = staged_stride(widens);
      stage(frame, thread, rows, first_channel, widens, product, scratch + 2 * kSumBytes);
    }

    std::array<int32_t, kSumRows> row_sums;
    bool has_row_sums = false;
    for (int64_t column = columns.first; column < columns.end(); column += kSumColumns) {
      const Sums sums{sum_data, kSumColumns, rows.count,
                      std::min(kSumColumns, columns.end() - column)};
      for (int64_t at = 0; at < sums.columns; at += kernels_->panel_columns) {
        product.panel = panels_.panel(frame, matrix, column + at);
        product.sums = {sums.data + at, sums.stride, sums.rows,
                        std::min(kernels_->panel_columns, sums.columns - at)};
        kernels_->multiply[static_cast<int>(dot)](product);
      }
      std::array<int32_t, kSumColumns> zeros{};
      if (read_zeros(frame, first_column + column, std::span(zeros).first(sums.columns))) {
        for (int64_t row = 0; !has_row_sums && row < rows.count; ++row) {
          row_sums[row] =
              static_cast<int32_t>(kernels_->sum_bytes(product.inputs + row * product.input_stride,
                                                       matrices_.depth() * (widens ? 2 : 1)) -
                                   matrices_.depth() * product.zero);
        }
        has_row_sums = true;
        kernels_->subtract_outer(sums, row_sums.data(), zeros.data());
      }
      finisher_(frame, sums, output_row, first_column + column, spare);
    }
  }

  /// The zero points of the packed weights. Gives whether any is not zero.
  bool read_zeros(const Frame& frame, int64_t first, std::span<int32_t> zeros) const {
    const int lead = w_zero_.zero(frame, first) - w_shift_;
    const auto* bytes = static_cast<const uint8_t*>(w_zero_.at(frame, first));
    if (!w_zero_.varies() || std::memcmp(bytes, bytes + 1, zeros.size() - 1) == 0) {
      if (lead != 0) {
        std::ranges::fill(zeros, lead);
      }
      return lead != 0;
    }
    for (int64_t at = 0; at < std::ssize(zeros); ++at) {
      zeros[at] = w_zero_.zero(frame, first + at) - w_shift_;
    }
    return true;
  }

  const QuantizedKernels* kernels_;
  ByteWindows windows_;
  ByteMatrices matrices_;
  BytePanels panels_;
  Parameter x_zero_;
  Parameter w_zero_;
  /// What packing took from each weight.
  int w_shift_;
  SumFinisher finisher_;
  /// Whether the products are a convolution's groups, side by side, or a batch, one after another.
  bool has_groups_;
  int64_t products_;
  int64_t product_rows_;
  Walk x_matrices_;
  Walk w_matrices_;
  Pieces rows_;
  Pieces columns_;
};

void lower_byte_depthwise(Lowering& lowering, StepBuilder& step, const Node& node,
                          const ByteWindows& windows) {
  const auto depthwise = quantized_kernels(lowering.kernels.isa).depthwise;
  const Address weights = pack_byte_depthwise(lowering, step, input_for(node, ProductRole::w),
                                              input_for(node, ProductRole::w_zero));
  const Parameter zero(lowering, step, input_for(node, ProductRole::x_zero));
  SumFinisher finisher(lowering, step, node);
  const int64_t stride = round_up(windows.channels(), QuantizedKernels::kDepthwiseBlock);
  const Pieces tasks(windows.rows(), std::max<int64_t>(kSumRows * kSumColumns / stride, 12));
  step.need_scratch(windows.table_bytes() + 2 * tasks.size() * stride * sizeof(int32_t));
  step.finish(
      "quantized_depthwise", flushing([=, finisher = std::move(finisher)](const Frame& frame) {
        frame.team.parallel(tasks.count(), [&](int64_t task, int thread) {
          const Range rows = tasks[task];
          int32_t* sums = frame.scratch<int32_t>(thread) + windows.table_bytes() / sizeof(int32_t);
          windows.visit(frame, thread, rows, [&](int64_t row, const ByteWindow& window) {
            depthwise(window, frame.at<const int32_t>(weights), zero.zero(frame),
                      sums + row * stride, stride);
          });
          finisher(frame, {sums, stride, rows.count, windows.channels()}, rows.first, 0,
                   reinterpret_cast<float*>(sums + tasks.size() * stride));
        });
      }));
}

}  // namespace

bool takes_quantized_product(const Node& node, const Facts& facts) {
  const auto all = [&](std::initializer_list<ProductRole> roles, bool (*holds)(const Fact&)) {
    return std::ranges::all_of(roles, [&](ProductRole role) {
      return input_for(node, role) == kNoValue || holds(facts[input_for(node, role)]);
    });
  };
  return all({ProductRole::x, ProductRole::w}, [](const Fact& data) { return data.size() > 0; }) &&
         all({ProductRole::x_zero, ProductRole::x_scale},
             [](const Fact& one) { return one.size() == 1; }) &&
         all({ProductRole::w_zero, ProductRole::w_scale},
             [](const Fact& row) { return row.rank() == 0 || row.size() == row.shape.back(); }) &&
         all({ProductRole::x_scale, ProductRole::w_scale, ProductRole::y_scale},
             [](const Fact& scale) { return scale.dtype == DType::float32; });
}

void lower_quantized_product(Lowering& lowering, const Node& node) {
  StepBuilder step = lowering.start(node);
  const QuantizedProduct& op = *operator_as<QuantizedProduct>(node);
  const Fact& x = lowering.fact(node.inputs[0]);
  const Fact& w = lowering.fact(input_for(node, ProductRole::w));
  const int64_t columns = op.columns(w);
  const int64_t depth = op.depth(w);
  if (op.conv() == nullptr) {
    const bool transposed = op.column_axis(w.rank()) == 0;
    const ByteMatrices matrices{.count = element_count(matrix_batch(w)),
                                .columns = columns,
                                .channels = depth,
                                .column_stride = transposed ? depth : 1,
                                .channel_stride = transposed ? 1 : columns};
    if (!lower_staged_bytes(lowering, step, node, matrices, nullptr)) {
      const ByteWindows windows(lowering, step, node.inputs[0]);
      step.finish("quantized_matmul",
                  flushing(ByteMultiplier(lowering, step, node, windows, matrices)));
    }
    return;
  }
  const int64_t groups = op.conv()->groups;
  const Geometry geometry = op.conv()->geometry(Arguments(std::array{&x, &w}));
  if (groups == x.shape[1] && groups == columns && groups >= QuantizedKernels::kDepthwiseBlock) {
    lower_byte_depthwise(lowering, step, node, {lowering, step, node.inputs[0], geometry});
    return;
  }
  const ByteMatrices matrices{.count = groups,
                              .columns = columns / groups,
                              .taps = geometry.taps(),
                              .channels = w.shape[1],
                              .column_stride = depth,
                              .channel_stride = geometry.taps()};
  if (lower_staged_bytes(lowering, step, node, matrices, &geometry)) {
    return;
  }
  if (suits_byte_winograd(lowering, node, geometry)) {
    lower_byte_winograd(lowering, step, node, geometry);
    return;
  }
  const ByteWindows windows(lowering, step, node.inputs[0], geometry);
  step.finish("quantized_conv", flushing(ByteMultiplier(lowering, step, node, windows, matrices)));
}

}  // namespace lamina::cpu
