#include "backends/cpu/kernels/moves.h"

#include <bit>
#include <cstring>

#include "backends/cpu/kernels/targets.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "backends/cpu/kernels/moves.cpp"
#include <hwy/foreach_target.h>

#include "backends/cpu/kernels/vector-inl.h"

HWY_BEFORE_NAMESPACE();
namespace lamina::cpu::HWY_NAMESPACE {
namespace {

/// Wider moves gain nothing on data that is not aligned.
constexpr int64_t kMoveBytes = std::min<int64_t>(kLanes * sizeof(float), 32);

/// From this many bytes on, the C library's copy is worth its call.
constexpr int64_t kLongRun = 1024;

/// Copies or fills each row with the widest vectors that fit it. The last overlaps the one before.
template <class T, bool kFills, int64_t kWidth = kMoveBytes / sizeof(T)>
void move_runs(const T* from, T* to, const MoveBox& box) {
  const auto [planes, rows, columns] = box;
  if constexpr (kWidth > 1) {
    if (columns.size < kWidth) {
      return move_runs<T, kFills, kWidth / 2>(from, to, box);
    }
  }
  const hn::CappedTag<T, kWidth> tag;
  const int64_t last = columns.size - kWidth;
  for (int64_t plane = 0; plane < planes.size; ++plane) {
    for (int64_t row = 0; row < rows.size; ++row) {
      const T* source = from + plane * planes.from + row * rows.from;
      T* target = to + plane * planes.to + row * rows.to;
      if constexpr (kFills) {
        T value;
        hwy::CopyBytes<sizeof(T)>(source, &value);
        for (int64_t column = 0; column < last; column += kWidth) {
          hn::StoreU(hn::Set(tag, value), tag, target + column);
        }
        hn::StoreU(hn::Set(tag, value), tag, target + last);
      } else if (kWidth == kMoveBytes && columns.size >= kLongRun) {
        std::memcpy(target, source, columns.size);
      } else {
        // Only the widest vectors can be needed more than twice.
        hwy::CopyBytes<kWidth>(source, target);
        for (int64_t column = kWidth; kWidth == kMoveBytes && column < last; column += kWidth) {
          hwy::CopyBytes<kWidth>(source + column, target + column);
        }
        hwy::CopyBytes<kWidth>(source + last, target + last);
      }
    }
  }
}

/// Transposes a square of 16 bytes a side in each 16 bytes of a vector.
template <class T, int64_t kBytes>
HWY_INLINE void transpose_tile(const T* from, int64_t from_stride, T* to, int64_t to_stride) {
  constexpr int kSide = 16 / sizeof(T);
  const hn::FixedTag<T, kSide> square;
  const hn::FixedTag<T, kBytes / sizeof(T)> tag;
  hn::Vec<decltype(tag)> lines[kSide];
  LAMINA_UNROLL
  for (int line = 0; line < kSide; ++line) {
    const auto first = hn::LoadU(square, from + line * from_stride);
    if constexpr (kBytes == 16) {
      lines[line] = first;
    } else {
      lines[line] = hn::Combine(tag, hn::LoadU(square, from + (line + kSide) * from_stride), first);
    }
  }
  constexpr int kRounds = std::countr_zero(unsigned{kSide});
  LAMINA_UNROLL
  for (int round = 0; round < kRounds; ++round) {
    hn::Vec<decltype(tag)> mixed[kSide];
    LAMINA_UNROLL
    for (int line = 0; line < kSide / 2; ++line) {
      mixed[2 * line] = hn::InterleaveLower(tag, lines[line], lines[line + kSide / 2]);
      mixed[2 * line + 1] = hn::InterleaveUpper(tag, lines[line], lines[line + kSide / 2]);
    }
    LAMINA_UNROLL
    for (int line = 0; line < kSide; ++line) {
      lines[line] = mixed[line];
    }
  }
  LAMINA_UNROLL
  for (int line = 0; line < kSide; ++line) {
    hn::StoreU(lines[line], tag, to + line * to_stride);
  }
}

/// At least one tile fits. Those at the edges overlap their neighbours.
template <class T, int64_t kBytes>
void transpose_tiles(const T* from, T* to, MoveAxis rows, MoveAxis columns) {
  constexpr int64_t kHeight = 16 / sizeof(T);
  constexpr int64_t kWidth = kBytes / sizeof(T);
  // Strides that are powers of two evict a cache line soon, so each is used up at once.
  constexpr int64_t kLine = 64 / sizeof(T);
  for (int64_t band = 0; band < rows.size; band += kLine) {
    const int64_t end = std::min(band + kLine, rows.size);
    for (int64_t across = 0; across < columns.size; across += kWidth) {
      const int64_t column = std::min(across, columns.size - kWidth);
      for (int64_t down = band; down < end; down += kHeight) {
        const int64_t row = std::min(down, rows.size - kHeight);
        transpose_tile<T, kBytes>(from + column * columns.from + row, columns.from,
                                  to + row * rows.to + column, rows.to);
      }
    }
  }
}

/// Planes of colour to pixels, and the like.
template <class T, int kColumns>
void interleave(const T* from, T* to, MoveAxis rows, MoveAxis columns) {
  constexpr int64_t kWidth = kMoveBytes / sizeof(T);
  const hn::FixedTag<T, kWidth> tag;
  for (int64_t down = 0; down < rows.size; down += kWidth) {
    const int64_t row = std::min(down, rows.size - kWidth);
    const auto a = hn::LoadU(tag, from + row);
    const auto b = hn::LoadU(tag, from + row + columns.from);
    if constexpr (kColumns == 2) {
      hn::StoreInterleaved2(a, b, tag, to + 2 * row);
    } else {
      const auto c = hn::LoadU(tag, from + row + 2 * columns.from);
      hn::StoreInterleaved3(a, b, c, tag, to + 3 * row);
    }
  }
}

template <class T, int kRows>
void deinterleave(const T* from, T* to, MoveAxis rows, MoveAxis columns) {
  constexpr int64_t kWidth = kMoveBytes / sizeof(T);
  const hn::FixedTag<T, kWidth> tag;
  for (int64_t across = 0; across < columns.size; across += kWidth) {
    const int64_t column = std::min(across, columns.size - kWidth);
    hn::Vec<decltype(tag)> lines[kRows];
    if constexpr (kRows == 2) {
      hn::LoadInterleaved2(tag, from + 2 * column, lines[0], lines[1]);
    } else {
      hn::LoadInterleaved3(tag, from + 3 * column, lines[0], lines[1], lines[2]);
    }
    LAMINA_UNROLL
    for (int row = 0; row < kRows; ++row) {
      hn::StoreU(lines[row], tag, to + row * rows.to + column);
    }
  }
}

template <class T>
using Transposer = void (*)(const T*, T*, MoveAxis, MoveAxis);

/// Null if the plane is too small for vectors.
template <class T>
Transposer<T> choose_transposer(MoveAxis rows, MoveAxis columns) {
  constexpr int64_t kSide = 16 / sizeof(T);
  constexpr int64_t kWidth = kMoveBytes / sizeof(T);
  if (rows.size >= kSide && columns.size >= kSide) {
    return columns.size >= kWidth ? transpose_tiles<T, kMoveBytes> : transpose_tiles<T, 16>;
  }
  if constexpr (sizeof(T) < 8) {
    if (rows.size >= kWidth && rows.to == columns.size && (rows.to == 2 || rows.to == 3)) {
      return rows.to == 2 ? interleave<T, 2> : interleave<T, 3>;
    }
    if (columns.size >= kWidth && columns.from == rows.size && (rows.size == 2 || rows.size == 3)) {
      return rows.size == 2 ? deinterleave<T, 2> : deinterleave<T, 3>;
    }
  }
  return nullptr;
}

template <class T>
void move_elements(const T* from, T* to, MoveBox box) {
  // A short inner loop costs more than the moves in it.
  constexpr int64_t kShort = 8;
  if (box.columns.size < kShort) {
    MoveAxis& longer = box.rows.size >= std::min(box.planes.size, kShort) ? box.rows : box.planes;
    if (longer.size > box.columns.size) {
      std::swap(longer, box.columns);
    }
  }
  const auto [planes, rows, columns] = box;
  for (int64_t plane = 0; plane < planes.size; ++plane) {
    for (int64_t row = 0; row < rows.size; ++row) {
      const T* source = from + plane * planes.from + row * rows.from;
      T* target = to + plane * planes.to + row * rows.to;
      HWY_UNROLL(4)
      for (int64_t column = 0; column < columns.size; ++column) {
        hwy::CopyBytes<sizeof(T)>(source + column * columns.from, target + column * columns.to);
      }
    }
  }
}

template <class T>
void move_box(const std::byte* from_bytes, std::byte* to_bytes, const MoveBox& box) {
  constexpr int64_t kSize = sizeof(T);
  const auto* from = reinterpret_cast<const T*>(from_bytes);
  auto* to = reinterpret_cast<T*>(to_bytes);
  const auto& [planes, rows, columns] = box;
  if (columns.to == 1 && columns.from == 1) {
    return move_runs<uint8_t, false>(reinterpret_cast<const uint8_t*>(from),
                                     reinterpret_cast<uint8_t*>(to),
                                     {{planes.size, planes.from * kSize, planes.to * kSize},
                                      {rows.size, rows.from * kSize, rows.to * kSize},
                                      {columns.size * kSize, 1, 1}});
  }
  if (columns.to == 1 && columns.from == 0) {
    return move_runs<T, true>(from, to, box);
  }
  const Transposer<T> transpose =
      columns.to == 1 && rows.from == 1 ? choose_transposer<T>(rows, columns) : nullptr;
  if (transpose == nullptr) {
    return move_elements(from, to, box);
  }
  for (int64_t plane = 0; plane < planes.size; ++plane) {
    transpose(from + plane * planes.from, to + plane * planes.to, rows, columns);
  }
}

Mover choose_mover(std::size_t element_size) {
  return element_size == 1   ? move_box<uint8_t>
         : element_size == 2 ? move_box<uint16_t>
         : element_size == 4 ? move_box<uint32_t>
                             : move_box<uint64_t>;
}

}  // namespace
}  // namespace lamina::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
lamina::cpu::Mover lamina::cpu::mover_for(Isa isa, std::size_t element_size) {
  return LAMINA_FOR_ISA(isa, choose_mover)(element_size);
}
#endif
