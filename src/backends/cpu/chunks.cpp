#include "backends/cpu/chunks.h"

#include <utility>

#include "base/elements.h"

namespace lamina::cpu {

ChunkReader::ChunkReader(Isa isa, DType dtype, Sizes shape, Sizes strides, Axes order)
    : move_(mover_for(isa, size_of(dtype))), element_size_(size_of(dtype)) {
  for (const int axis : order) {
    if (shape[axis] == 1) {
      continue;
    }
    if (run_.size > 1 && run_.from != strides[axis] * shape[axis]) {
      outer_.reserve(order.size());
      outer_.push_back(run_);
      run_.size = 1;
    }
    run_ = {run_.size * shape[axis], strides[axis], 1};
  }
  int64_t stride = run_.size;
  for (size_t level = outer_.size(); level-- > 0; stride *= outer_[level].size) {
    outer_[level].to = stride;
  }
}

const std::byte* ChunkReader::at(const std::byte* data, int64_t index) const {
  int64_t offset = 0;
  for (const MoveAxis& axis : outer_) {
    offset += index / axis.to * axis.from;
    index %= axis.to;
  }
  return data + (offset + index * run_.from) * element_size_;
}

const void* ChunkReader::read(const std::byte* data, Range range, ChunkBuffer& buffer) const {
  if (run_.from == 1 && (outer_.empty() || range.first % run_.size + range.count <= run_.size)) {
    return at(data, range.first);
  }
  copy(0, data, range, buffer.bytes);
  return buffer.bytes;
}

void ChunkReader::copy(size_t level, const std::byte* from, Range range, std::byte* to) const {
  const size_t levels_left = outer_.size() - level;
  if (levels_left == 0) {
    move_(from + range.first * run_.from * element_size_, to,
          {{}, {}, {range.count, run_.from, 1}});
    return;
  }
  const MoveAxis& axis = outer_[level];
  int64_t index = range.first / axis.to;
  int64_t skipped = range.first % axis.to;
  for (int64_t left = range.count; left > 0; skipped = 0) {
    const std::byte* source = from + index * axis.from * element_size_;
    int64_t done = std::min(left, axis.to - skipped);
    if (done < axis.to || levels_left > 2) {
      copy(level + 1, source, {skipped, done}, to);
      ++index;
    } else {
      const MoveAxis whole{left / axis.to, axis.from, axis.to};
      move_(source, to,
            levels_left == 1 ? MoveBox{{}, whole, run_} : MoveBox{whole, outer_.back(), run_});
      done *= whole.size;
      index += whole.size;
    }
    to += done * element_size_;
    left -= done;
  }
}

DType computed_as(DType dtype) {
  if (is_floating(dtype)) {
    return dtype == DType::float64 ? dtype : DType::float32;
  }
  return size_of(dtype) == 8 || dtype == DType::uint32 ? DType::int64 : DType::int32;
}

Conversion::Conversion(Isa isa, DType from, DType to) {
  const auto is_integer = [](DType dtype) {
    return !is_floating(dtype) && dtype != DType::boolean;
  };
  if (from == to || (is_integer(from) && is_integer(to) && size_of(from) == size_of(to))) {
    return;
  }
  DType current = from == DType::uint64 && !is_floating(to) ? DType::int64 : from;
  const auto go_to = [&](DType next) {
    if (next != current) {
      loops_[count_++] = conversion_loop(isa, std::exchange(current, next), next);
    }
  };
  if (conversion_loop(isa, current, to) != nullptr) {
    go_to(to);
    return;
  }
  go_to(current == DType::uint64 ? DType::float64 : computed_as(current));
  if (is_floating(to) && size_of(to) == 2) {
    // Only the last step may round.
    go_to(size_of(from) <= 2 ? DType::float32 : DType::float64);
  } else if (to == DType::uint64 && is_floating(current)) {
    go_to(DType::float64);
  } else if (is_integer(to)) {
    // The sign of the result makes no difference to its bits.
    go_to(size_of(to) == 8 ? DType::int64 : DType::int32);
    to = size_of(to) == 1 ? DType::int8 : size_of(to) == 2 ? DType::int16 : current;
  }
  go_to(to);
}

const void* Conversion::operator()(const void* from, void* to, int64_t count) const {
  std::array<ChunkBuffer, 2> between;
  for (size_t index = 0; index < count_; ++index) {
    void* next = index + 1 == count_ ? to : between[index].bytes;
    loops_[index](&from, next, count);
    from = next;
  }
  return from;
}

}  // namespace lamina::cpu
