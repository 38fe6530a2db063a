#include "backends/cpu/copy.h"

#include <array>
#include <utility>

namespace lamina::cpu {

Placement advanced(Placement placement, size_t axis, int64_t index, DType dtype) {
  placement.address.offset +=
      index * placement.strides[axis] * static_cast<int64_t>(size_of(dtype));
  return placement;
}

Copy::Copy(const Kernels& kernels, const TensorType& type, const Placement& from,
           const Placement& to)
    : from_(from.address),
      to_(to.address),
      element_size_(size_of(type.dtype)),
      move_(mover_for(kernels.isa, element_size_)) {
  // The axes in the result's order, joined where they continue each other on both sides.
  std::array<MoveAxis, kMaxRank> storage;
  MoveAxis* const first = storage.data();
  MoveAxis* end = first;
  for (size_t index = 0; index < type.shape.size(); ++index) {
    if (type.shape[index] > 1) {
      MoveAxis* place = end++;
      for (; place != first && std::abs(place[-1].to) < std::abs(to.strides[index]); --place) {
        *place = place[-1];
      }
      *place = {type.shape[index], from.strides[index], to.strides[index]};
    }
  }
  const std::span<const MoveAxis> sorted(first, std::exchange(end, first));
  for (MoveAxis axis : sorted) {
    if (end != first && end[-1].from == axis.from * axis.size &&
        end[-1].to == axis.to * axis.size) {
      axis.size *= (--end)->size;
    }
    *end++ = axis;
  }

  const auto take = [&](bool fastest_in_source) {
    if (end == first) {
      return MoveAxis();
    }
    MoveAxis* chosen = end - 1;
    for (MoveAxis* axis = first; fastest_in_source && axis != end; ++axis) {
      chosen = axis->from != 0 && std::abs(axis->from) < std::abs(chosen->from) ? axis : chosen;
    }
    std::rotate(chosen, chosen + 1, end);
    return *--end;
  };
  // Unless the columns fill cache lines, the box takes in the axis that uses the rest of them.
  box_.columns = take(false);
  const bool is_strided = std::abs(box_.columns.from) > 1;
  box_.rows = take(is_strided);
  box_.planes = take(!is_strided && box_.columns.size * element_size_ < 256);
  outer_.assign(first, end);
  for (const MoveAxis& axis : outer_) {
    outer_count_ *= axis.size;
  }
  cut_into_pieces();
}

void Copy::cut_into_pieces() {
  // A square of this side, read and written, stays within a first-level cache.
  const int64_t side = element_size_ == 1 ? 128 : element_size_ == 8 ? 32 : 64;
  const int64_t values = kTaskValues * sizeof(float) / element_size_;
  const auto& [planes, rows, columns] = box_;
  const auto crosses = [](const MoveAxis& outer, const MoveAxis& inner) {
    return outer.from != 0 && std::abs(outer.from) < std::abs(inner.from);
  };
  columns_ = crosses(rows, columns)
                 ? Pieces(columns.size, side * side / std::min(rows.size, side), side / 2)
                 : Pieces(columns.size, values, 64);
  const int64_t width = columns_[0].count;
  rows_ = crosses(rows, columns) ? Pieces(rows.size, std::max(values / width, side), side / 2)
          : crosses(planes, rows)
              ? Pieces(rows.size, values / width / std::min<int64_t>(planes.size, 16))
              : Pieces(rows.size, values / width);
  planes_ = Pieces(planes.size, values / (width * rows_[0].count));
}

void Copy::operator()(const Frame& frame) const {
  const int64_t pieces = planes_.count() * rows_.count() * columns_.count();
  const int64_t bytes = planes_[0].count * rows_[0].count * columns_[0].count * element_size_;
  for_each_item(frame.team, outer_count_ * pieces, bytes / 4, [&](int64_t item, int /*thread*/) {
    int64_t from = 0;
    int64_t to = 0;
    const auto next = [&](int64_t count) {
      return count == 1 ? 0 : std::exchange(item, item / count) % count;
    };
    const auto part = [&](const MoveAxis& axis, Range range) {
      from += range.first * axis.from;
      to += range.first * axis.to;
      return MoveAxis{range.count, axis.from, axis.to};
    };
    MoveBox box;
    box.columns = part(box_.columns, columns_[next(columns_.count())]);
    box.rows = part(box_.rows, rows_[next(rows_.count())]);
    box.planes = part(box_.planes, planes_[next(planes_.count())]);
    for (size_t axis = outer_.size(); axis-- > 0;) {
      part(outer_[axis], {next(outer_[axis].size), 1});
    }
    move_(frame.at<const std::byte>(from_) + from * element_size_,
          frame.at<std::byte>(to_) + to * element_size_, box);
  });
}

std::vector<Copy> padding_copies(const Kernels& kernels, const TensorType& type, Placement from,
                                 const Placement& to, std::span<const PadAmount> amounts,
                                 PadMode mode, Address filler) {
  // The part of the result that is filled so far. It grows one axis at a time.
  TensorType done = type;
  Placement inside = to;
  for (size_t axis = 0; axis < amounts.size(); ++axis) {
    const auto [begin, end] = amounts[axis];
    done.shape[axis] += std::min<int64_t>(begin, 0) + std::min<int64_t>(end, 0);
    from = advanced(from, axis, std::max<int64_t>(-begin, 0), type.dtype);
    inside = advanced(inside, axis, std::max<int64_t>(begin, 0), type.dtype);
  }
  std::vector<Copy> copies{Copy(kernels, done, from, inside)};
  for (size_t axis = amounts.size(); axis-- > 0;) {
    const int64_t size = done.shape[axis];
    const int64_t before = std::max<int64_t>(amounts[axis].begin, 0);
    const int64_t after = std::max<int64_t>(amounts[axis].end, 0);
    const auto source_of = [&](int64_t index) { return source_index(index, size, mode); };
    for (const Range border : {Range{-before, before}, Range{size, after}}) {
      // One copy for each run of slices whose sources are evenly spaced.
      for (int64_t first = border.first, last = first; first < border.end(); first = ++last) {
        const int64_t step = source_of(first + 1) - source_of(first);
        while (last + 1 < border.end() && source_of(last + 1) - source_of(last) == step) {
          ++last;
        }
        Placement source{filler, Strides(amounts.size(), 0)};
        if (mode != PadMode::constant) {
          source = advanced(inside, axis, source_of(first), type.dtype);
          source.strides[axis] *= step;
        }
        TensorType slab = done;
        slab.shape[axis] = last - first + 1;
        copies.emplace_back(kernels, slab, source, advanced(inside, axis, first, type.dtype));
      }
    }
    done.shape[axis] += before + after;
    inside = advanced(inside, axis, -before, type.dtype);
  }
  return copies;
}

}  // namespace lamina::cpu
