// Gathers and scatters. Each turns its indices into offsets a few hundred at a time, and then moves
// one run of adjacent elements for each.

#include "ops/gather.h"

#include <atomic>
#include <cmath>
#include <cstring>

#include "backends/cpu/copy.h"
#include "backends/cpu/typed.h"
#include "ops/checks.h"

namespace lamina::cpu {
namespace {

constexpr int64_t kMostOffsets = 512;
constexpr int64_t kTaskBytes = kTaskValues * sizeof(float);

/// The places in the data that the indices address, each of which is an entry.
class IndexReader {
 public:
  /// For data at these strides.
  IndexReader(Lowering& lowering, StepBuilder& step, const Node& node, const Addressing& addressing,
              const Strides& strides)
      : node_(&node), data_(lowering.fact(node.inputs[0])), strides_(strides) {
    const Fact& indices = lowering.fact(node.inputs[1]);
    const bool tuples = addressing.kind == Addressing::Kind::tuples;
    data_.value = {};
    address_ = step.read(node.inputs[1], lowering.builder.dense(node.inputs[1]));
    is_wide_ = indices.dtype == DType::int64;
    axis_ = tuples ? addressing.axis : resolve_axis(addressing.axis, data_);
    width_ = tuples ? indices.shape.back() : 1;
    const Sizes positions = Sizes(indices.shape).first(indices.rank() - (tuples ? 1 : 0));
    entries_ = element_count(positions);
    if (addressing.kind != Addressing::Kind::slices && entries_ > 0) {
      Strides steps(positions.size(), 0);
      for (int64_t axis = 0; axis < std::ssize(steps); ++axis) {
        steps[axis] = (tuples ? axis < axis_ : axis != axis_) ? strides[axis] : 0;
      }
      positions_ = Walk(positions, steps, row_major(positions.size()));
    }
  }

  int64_t entries() const { return entries_; }

  /// Gives false if an index is out of range.
  bool resolve(const Frame& frame, Range range, int64_t* offsets) const {
    const int64_t line = positions_.sizes.empty() ? entries_ : positions_.sizes.back();
    const int64_t step = positions_.sizes.empty() ? 0 : positions_.strides.back();
    for (int64_t done = 0, left = line - range.first % line; done < range.count; left = line) {
      int64_t offset = positions_.offset(range.first + done);
      for (const int64_t end = std::min(done + left, range.count); done < end; offset += step) {
        offsets[done++] = offset;
      }
    }
    return is_wide_ ? add_indices(frame.at<const int64_t>(address_), range, offsets)
                    : add_indices(frame.at<const int32_t>(address_), range, offsets);
  }

  /// Throws for the first index that is out of range, in the words of the reference.
  void refuse(const Frame& frame) const {
    try {
      for (int64_t i = 0; i < entries_ * width_; ++i) {
        resolve_index(
            is_wide_ ? frame.at<const int64_t>(address_)[i] : frame.at<const int32_t>(address_)[i],
            data_, axis_ + i % width_);
      }
      throw InvalidInput("its indices changed while it ran");
    } catch (const Error&) {
      rethrow_with_context(node_->label());
    }
  }

 private:
  template <class Index>
  bool add_indices(const Index* indices, Range range, int64_t* offsets) const {
    const int64_t width = width_;
    for (int64_t part = 0; part < width; ++part) {
      const int64_t size = data_.shape[axis_ + part];
      const int64_t stride = strides_[axis_ + part];
      const Index* from = indices + range.first * width + part;
      for (int64_t i = 0; i < range.count; ++i) {
        const int64_t given = from[i * width];
        const int64_t index = given + (given < 0 ? size : 0);
        if (static_cast<uint64_t>(index) >= static_cast<uint64_t>(size)) {
          return false;
        }
        offsets[i] += index * stride;
      }
    }
    return true;
  }

  const Node* node_;
  Fact data_;
  Strides strides_;
  Address address_;
  bool is_wide_;
  /// An entry has `width_` indices, for the axes from this one on.
  int64_t axis_;
  int64_t width_;
  int64_t entries_;
  /// What an entry's own position adds to its offset.
  Walk positions_;
};

/// Runs of `bytes`: on one side at the offsets, which count elements, and on the other `pitch`
/// apart.
struct IndexedRuns {
  const std::byte* from;
  std::byte* to;
  const int64_t* offsets;
  int64_t count;
  int64_t element_size;
  int64_t pitch;
  int64_t bytes;
};

using RunMover = void (*)(IndexedRuns runs);

/// `kBytes` is zero for runs of any length.
template <bool kScatters, int64_t kBytes>
void move_indexed(IndexedRuns runs) {
  for (int64_t i = 0; i < runs.count; ++i) {
    const int64_t indexed = runs.offsets[i] * runs.element_size;
    std::memcpy(runs.to + (kScatters ? indexed : i * runs.pitch),
                runs.from + (kScatters ? i * runs.pitch : indexed),
                kBytes != 0 ? kBytes : runs.bytes);
  }
}

template <bool kScatters>
RunMover indexed_mover(int64_t bytes) {
  return bytes == 1    ? move_indexed<kScatters, 1>
         : bytes == 2  ? move_indexed<kScatters, 2>
         : bytes == 4  ? move_indexed<kScatters, 4>
         : bytes == 8  ? move_indexed<kScatters, 8>
         : bytes == 16 ? move_indexed<kScatters, 16>
                       : move_indexed<kScatters, 0>;
}

template <class T, Scatter::Reduction kReduction>
void reduce_indexed(IndexedRuns runs) {
  using Reduction = Scatter::Reduction;
  using Wrapping = std::conditional_t<std::is_integral_v<T>, uint64_t, T>;
  const int64_t length = runs.bytes / sizeof(T);
  for (int64_t i = 0; i < runs.count; ++i) {
    const auto* from = reinterpret_cast<const T*>(runs.from + i * runs.pitch);
    T* to = reinterpret_cast<T*>(runs.to) + runs.offsets[i];
    for (int64_t j = 0; j < length; ++j) {
      const T a = to[j];
      const T b = from[j];
      if constexpr (kReduction == Reduction::add || kReduction == Reduction::multiply) {
        to[j] = static_cast<T>(kReduction == Reduction::add ? Wrapping(a) + Wrapping(b)
                                                            : Wrapping(a) * Wrapping(b));
      } else {
        to[j] = (kReduction == Reduction::maximum ? a > b : a < b) || std::isnan(a) ? a : b;
      }
    }
  }
}

template <class T>
RunMover indexed_reducer(Scatter::Reduction reduction) {
  using Reduction = Scatter::Reduction;
  return reduction == Reduction::add        ? reduce_indexed<T, Reduction::add>
         : reduction == Reduction::multiply ? reduce_indexed<T, Reduction::multiply>
         : reduction == Reduction::maximum  ? reduce_indexed<T, Reduction::maximum>
         : reduction == Reduction::minimum  ? reduce_indexed<T, Reduction::minimum>
                                            : nullptr;
}

/// Null if there is none.
RunMover scatter_mover(Scatter::Reduction reduction, DType dtype, int64_t bytes) {
  return reduction == Scatter::Reduction::none ? indexed_mover<true>(bytes)
         : dtype == DType::float32             ? indexed_reducer<float>(reduction)
         : dtype == DType::float64             ? indexed_reducer<double>(reduction)
         : dtype == DType::int32               ? indexed_reducer<int32_t>(reduction)
         : dtype == DType::int64               ? indexed_reducer<int64_t>(reduction)
                                               : nullptr;
}

/// The result is [blocks, entries, run].
struct GatherKernel {
  void operator()(const Frame& frame) const {
    std::atomic<bool> failed = false;
    frame.team.parallel(blocks.count() * entries.count() * bytes.count(), [&](int64_t task, int) {
      const Range part = bytes[task % bytes.count()];
      const Range some = entries[task / bytes.count() % entries.count()];
      const Range group = blocks[task / bytes.count() / entries.count()];
      std::array<int64_t, kMostOffsets> offsets;
      if (!indices.resolve(frame, some, offsets.data())) {
        failed = true;
        return;
      }
      const std::byte* from = frame.at<const std::byte>(data) + part.first;
      std::byte* to = frame.at<std::byte>(output) + some.first * run_bytes + part.first;
      for (int64_t block = group.first; block < group.end(); ++block) {
        move({from + block_places.offset(block) * element_size,
              to + block * indices.entries() * run_bytes, offsets.data(), some.count, element_size,
              run_bytes, part.count});
      }
    });
    if (failed) {
      indices.refuse(frame);
    }
  }

  IndexReader indices;
  Address data;
  Walk block_places;
  int64_t element_size;
  int64_t run_bytes;
  RunMover move = indexed_mover<false>(run_bytes);
  Pieces bytes{run_bytes, kTaskBytes, 64};
  Pieces entries{indices.entries(), std::min(kTaskBytes / run_bytes, kMostOffsets)};
  Pieces blocks;
  Address output;
};

/// A task takes its entries in order, and no two tasks can meet at one element. So the result
/// does not depend on the threads.
struct ScatterKernel {
  void operator()(const Frame& frame) const {
    copy(frame);
    std::atomic<bool> failed = false;
    frame.team.parallel(groups.count() * bytes.count(), [&](int64_t task, int /*thread*/) {
      const Range part = bytes[task % bytes.count()];
      const Range group = groups[task / bytes.count()];
      std::array<int64_t, kMostOffsets> offsets;
      for (int64_t first = group.first; first < group.end(); first += kMostOffsets) {
        const int64_t count = std::min(kMostOffsets, group.end() - first);
        if (!indices.resolve(frame, {first, count}, offsets.data())) {
          failed = true;
          return;
        }
        move({frame.at<const std::byte>(updates) + first * run_bytes + part.first,
              frame.at<std::byte>(output) + part.first, offsets.data(), count, element_size,
              run_bytes, part.count});
      }
    });
    if (failed) {
      indices.refuse(frame);
    }
  }

  Copy copy;
  IndexReader indices;
  Address updates;
  Address output;
  int64_t element_size;
  int64_t run_bytes = 0;
  RunMover move = nullptr;
  Pieces bytes;
  Pieces groups;
};

/// The order of a Gather's result, in which the axes of the indices stand for the data's `axis`.
Order gathered_order(Axes order, int axis, int index_rank) {
  Order result;
  result.reserve(order.size() + index_rank);
  for (const int other : order) {
    for (int part = 0; part < (other == axis ? index_rank : 1); ++part) {
      result.push_back(other + part + (other > axis ? index_rank - 1 : 0));
    }
  }
  return result;
}

}  // namespace

void lower_gather(Lowering& lowering, const Node& node) {
  StepBuilder step = lowering.start(node);
  const Addressing& addressing = operator_as<Gather>(node)->addressing;
  const Fact& data = lowering.fact(node.inputs[0]);
  const Fact& indices = lowering.fact(node.inputs[1]);
  const Fact& result = lowering.fact(node.outputs[0]);

  // Slices are taken in the data's own order: blocks come before the axis, and runs after it.
  const bool slices = addressing.kind == Addressing::Kind::slices;
  const Order order = slices ? lowering.order(node.inputs[0]) : row_major(data.rank());
  Axes block_axes;
  Axes run_axes;
  Order result_order;
  if (slices) {
    const auto axis = static_cast<int>(resolve_axis(addressing.axis, data));
    block_axes = Axes(order).first(std::ranges::find(order, axis) - order.begin());
    run_axes = Axes(order).subspan(block_axes.size() + 1);
    result_order = gathered_order(order, axis, static_cast<int>(indices.rank()));
  } else {
    const bool tuples = addressing.kind == Addressing::Kind::tuples;
    run_axes = Axes(order).subspan(tuples ? addressing.axis + indices.shape.back() : order.size());
    result_order = row_major(result.rank());
  }
  const Placement source = lowering.builder.laid_out(
      node.inputs[0],
      [&](const Strides& strides) {
        return data.size() == 0 || joint_stride(data.shape, strides, run_axes) == 1;
      },
      strides_in(data.shape, order));

  const auto size = static_cast<int64_t>(size_of(data.dtype));
  GatherKernel kernel{IndexReader(lowering, step, node, addressing, source.strides),
                      step.read(node.inputs[0], source),
                      Walk(data.shape, source.strides, block_axes), size,
                      extent(data.shape, run_axes) * size};
  kernel.blocks = Pieces(extent(data.shape, block_axes),
                         kTaskBytes / (kernel.entries.size() * kernel.run_bytes));
  kernel.output = step.write(
      node.outputs[0],
      lowering.builder.allocate(node.outputs[0], strides_in(result.shape, result_order)));
  step.finish("gather", std::move(kernel));
}

bool takes_scatter(const Node& node, const Facts& facts) {
  return scatter_mover(operator_as<Scatter>(node)->reduction, facts[node.inputs[0]].dtype, 1) !=
         nullptr;
}

void lower_scatter(Lowering& lowering, const Node& node) {
  StepBuilder step = lowering.start(node);
  const Scatter& op = *operator_as<Scatter>(node);
  const Fact& data = lowering.fact(node.inputs[0]);
  const Fact& updates = lowering.fact(node.inputs[2]);
  const Placement source = lowering.builder.placement(node.inputs[0]);
  const Placement result = lowering.builder.allocate(node.outputs[0], dense_strides(data.shape));
  step.read(node.inputs[0], source);
  ScatterKernel kernel{Copy(lowering.kernels, {data.dtype, data.shape}, source, result),
                       IndexReader(lowering, step, node, op.addressing, result.strides),
                       step.read(node.inputs[2], lowering.builder.dense(node.inputs[2])),
                       step.write(node.outputs[0], result),
                       static_cast<int64_t>(size_of(data.dtype))};

  if (const int64_t entries = kernel.indices.entries(); entries > 0) {
    kernel.run_bytes = updates.size() / entries * kernel.element_size;
    kernel.move = scatter_mover(op.reduction, data.dtype, kernel.run_bytes);
    kernel.bytes = Pieces(kernel.run_bytes, std::max<int64_t>(kTaskBytes / entries, 2048), 64);
    // Entries whose positions differ before the indexed axis write to different places.
    const bool tuples = op.addressing.kind == Addressing::Kind::tuples;
    const int64_t axis = tuples ? op.addressing.axis : resolve_axis(op.addressing.axis, data);
    const int64_t apart = element_count(Sizes(updates.shape).first(axis));
    kernel.groups = Pieces(entries, kTaskValues, entries / apart);
  }
  step.finish("scatter", flushing(std::move(kernel)));
}

}  // namespace lamina::cpu
