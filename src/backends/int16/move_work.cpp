#include "backends/int16/runs.h"
#include "backends/int16/work.h"
#include "base/strided.h"

namespace lamina::int16 {
namespace {

template <class From, class To>
Work converting(const Move& move) {
  return {
      [rows = JointRows(std::array{move.to, move.from}), scale = move.scale](const Frame& frame) {
        const auto [to_step, from_step] = std::pair(rows.arrays[0].step, rows.arrays[1].step);
        int64_t clamps = 0;
        for (int64_t row = 0; row < rows.count; ++row) {
          auto* to = rows.arrays[0].at<To>(frame, row, 0);
          const auto* from = rows.arrays[1].at<const From>(frame, row, 0);
          if constexpr (std::is_same_v<From, To>) {
            Rows::copy(from, from_step, to, to_step, rows.length);
            continue;
          }
          for (int64_t index = 0; index < rows.length; ++index) {
            if constexpr (std::is_same_v<To, float>) {
              to[index * to_step] = static_cast<float>(from[index * from_step] / scale);
            } else {
              to[index * to_step] = round_to<To>(from[index * from_step] * scale, clamps);
            }
          }
        }
        return clamps;
      }};
}

}  // namespace

Work work_for(const Move& move) {
  const DType from = move.from.type.dtype;
  if (move.to.type.dtype == DType::int16) {
    return from == DType::int16 ? converting<int16_t, int16_t>(move)
                                : converting<float, int16_t>(move);
  }
  if (from != move.to.type.dtype) {
    return from == DType::int16 ? converting<int16_t, float>(move)
                                : converting<int32_t, float>(move);
  }
  return {[move](const Frame& frame) {
    const auto& [dtype, shape] = move.from.type;
    copy_strided(shape, size_of(dtype), frame.at<void>(move.from.placement.address),
                 move.from.placement.strides, frame.at<void>(move.to.placement.address),
                 move.to.placement.strides);
    return int64_t{0};
  }};
}

}  // namespace lamina::int16
