#include "backends/int16/pwl.h"

#include <bit>

namespace lamina::int16 {

Pwl::Pwl(std::vector<PwlSegment> segments) : segments_(std::move(segments)) {
  table_.size = static_cast<int>(std::bit_ceil(segments_.size()));
  for (size_t index = 0; index < kMostSegments; ++index) {
    const PwlSegment& segment = segments_[std::min(index, segments_.size() - 1)];
    table_.starts[index] = segment.x0;
    table_.lines[index] = segment.slope * 65536 + static_cast<std::uint16_t>(segment.y0);
    table_.shifts[index] = segment.shift;
  }
}

int16_t Pwl::operator()(int32_t x, int64_t& clamps) const {
  const auto after = std::ranges::upper_bound(segments_, x, {}, &PwlSegment::x0);
  return clamp_to<int16_t>(after[-1].at(x), clamps);
}

}  // namespace lamina::int16
