#include "backends/cpu/copy.h"

#include <cstring>

#include "base/strided.h"

namespace lamina::cpu {
namespace {

/// A square of this side, read and written, stays within a first-level cache.
constexpr int64_t kTransposeSide = 48;

}  // namespace

Placement advanced(Placement placement, size_t axis, int64_t index, DType dtype) {
  placement.address.offset +=
      index * placement.strides[axis] * static_cast<int64_t>(size_of(dtype));
  return placement;
}

Copy::Copy(const Kernels& kernels, const TensorType& type, const Placement& from,
           const Placement& to)
    : from_(from.address), to_(to.address), element_size_(size_of(type.dtype)) {
  std::vector<Axis> axes;
  for (const int index : order_of(type.shape, to.strides)) {
    const Axis axis{type.shape[index], from.strides[index], to.strides[index]};
    if (axis.size == 1) {
      continue;
    }
    if (!axes.empty() && axes.back().from == axis.from * axis.size &&
        axes.back().to == axis.to * axis.size) {
      axes.back() = {axes.back().size * axis.size, axis.from, axis.to};
    } else {
      axes.push_back(axis);
    }
  }
  if (!axes.empty()) {
    columns_ = axes.back();
    axes.pop_back();
  }
  if (!axes.empty()) {
    auto row_axis = std::ranges::find(axes, 1, &Axis::from);
    if (row_axis != axes.end() && columns_.to == 1 && columns_.from != 1 && element_size_ == 4) {
      transpose_ = kernels.transpose;
    } else {
      row_axis = axes.end() - 1;
    }
    rows_ = *row_axis;
    axes.erase(row_axis);
  }
  for (const Axis& axis : axes) {
    planes_ *= axis.size;
    from_planes_.sizes.push_back(axis.size);
    from_planes_.strides.push_back(axis.from);
    to_planes_.strides.push_back(axis.to);
  }
  to_planes_.sizes = from_planes_.sizes;
  const int64_t values = transpose_ != nullptr ? kTransposeSide * kTransposeSide : kTaskValues;
  const int64_t least_rows = transpose_ != nullptr ? std::min(rows_.size, kTransposeSide) : 1;
  column_pieces_ = Pieces(columns_.size, values / least_rows, 16);
  row_pieces_ = Pieces(rows_.size, values / std::min(column_pieces_.size(), columns_.size),
                       transpose_ != nullptr ? 16 : 1);
}

void Copy::copy_plane(const std::byte* from, std::byte* to, int64_t rows, int64_t columns) const {
  if (transpose_ != nullptr) {
    transpose_(reinterpret_cast<const float*>(from), columns_.from,
               {reinterpret_cast<float*>(to), rows_.to, rows, columns});
  } else if (columns_.from == 1 && columns_.to == 1) {
    for (int64_t row = 0; row < rows; ++row) {
      std::memcpy(to + row * rows_.to * element_size_, from + row * rows_.from * element_size_,
                  columns * element_size_);
    }
  } else {
    copy_strided(std::array{rows, columns}, element_size_, from,
                 std::array{rows_.from, columns_.from}, to, std::array{rows_.to, columns_.to});
  }
}

void Copy::operator()(const Frame& frame) const {
  const auto* from = frame.at<const std::byte>(from_);
  auto* to = frame.at<std::byte>(to_);
  const int64_t plane_pieces = row_pieces_.count() * column_pieces_.count();
  const int64_t values = row_pieces_[0].count * column_pieces_[0].count;
  for_each_item(frame.team, planes_ * plane_pieces, values, [&](int64_t item, int /*thread*/) {
    const int64_t plane = item / plane_pieces;
    const Range rows = row_pieces_[item % plane_pieces / column_pieces_.count()];
    const Range columns = column_pieces_[item % column_pieces_.count()];
    const int64_t from_offset =
        from_planes_.offset(plane) + rows.first * rows_.from + columns.first * columns_.from;
    const int64_t to_offset =
        to_planes_.offset(plane) + rows.first * rows_.to + columns.first * columns_.to;
    copy_plane(from + from_offset * element_size_, to + to_offset * element_size_, rows.count,
               columns.count);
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
