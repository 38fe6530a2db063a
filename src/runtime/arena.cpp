#include "runtime/arena.h"

#include <algorithm>
#include <utility>
#include <vector>

#include "base/os.h"

namespace lamina {
namespace {

/// The free block that fits best, or else the largest, which grows.
int take_block(std::vector<int64_t>& sizes, std::vector<int>& free, int64_t bytes) {
  if (free.empty()) {
    sizes.push_back(bytes);
    return static_cast<int>(sizes.size() - 1);
  }
  const auto best = std::ranges::min_element(free, {}, [&](int block) {
    return std::pair(sizes[block] < bytes, std::abs(sizes[block] - bytes));
  });
  const int block = *best;
  free.erase(best);
  sizes[block] = std::max(sizes[block], bytes);
  return block;
}

/// The spare line keeps buffers of the same size off the same cache sets.
int64_t room_for(const Buffer& buffer) {
  return round_up(buffer.bytes, os::kAlignment) + os::kAlignment;
}

/// For reports, the blocks follow the host's arena one after another.
void number_device_positions(Plan& plan) {
  std::vector<int64_t> starts(plan.device_blocks.size());
  std::exclusive_scan(plan.device_blocks.begin(), plan.device_blocks.end(), starts.begin(),
                      plan.arena_bytes);
  for (Buffer& buffer : plan.buffers) {
    buffer.position = buffer.block >= 0 ? starts[buffer.block] : buffer.position;
  }
}

}  // namespace

int64_t FirstFit::take(int64_t size) {
  const auto gap =
      std::ranges::find_if(gaps_, [&](auto it) { return it.second - it.first >= size; });
  if (gap == gaps_.end()) {
    throw std::bad_alloc();
  }
  const int64_t start = std::exchange(gap->first, gap->first + size);
  if (gap->first == gap->second) {
    gaps_.erase(gap);
  }
  return start;
}

void FirstFit::give_back(int64_t start, int64_t size) {
  auto gap =
      gaps_.emplace(std::ranges::lower_bound(gaps_, std::pair(start, start)), start, start + size);
  if (gap + 1 != gaps_.end() && gap->second == gap[1].first) {
    gap->second = gap[1].second;
    gap = gaps_.erase(gap + 1) - 1;
  }
  if (gap != gaps_.begin() && gap[-1].second == gap->first) {
    gap[-1].second = gap->second;
    gaps_.erase(gap);
  }
}

void lay_out_arena(Plan& plan) {
  constexpr int kUntouched = -1;
  std::vector<int> last_step(plan.buffers.size(), kUntouched);
  for (int index = 0; index < std::ssize(plan.steps); ++index) {
    plan.steps[index]->for_each_buffer([&](int buffer) { last_step[buffer] = index; });
  }
  FirstFit arena;
  std::vector<int> free_blocks;
  std::vector<bool> placed(plan.buffers.size());
  for (int index = 0; index < std::ssize(plan.steps); ++index) {
    const Step& step = *plan.steps[index];
    step.for_each_buffer([&](int id) {
      Buffer& buffer = plan.buffers[id];
      if (buffer.role == Buffer::Role::arena && !placed[id]) {
        placed[id] = true;
        if (buffer.side == Side::device) {
          buffer.block = take_block(plan.device_blocks, free_blocks, buffer.bytes);
          return;
        }
        buffer.position = arena.take(room_for(buffer));
        plan.arena_bytes = std::max(plan.arena_bytes, buffer.position + room_for(buffer));
      }
    });
    step.for_each_buffer([&](int id) {
      if (!placed[id] || last_step[id] != index) {
        return;
      }
      last_step[id] = kUntouched;
      if (plan.buffers[id].side == Side::device) {
        free_blocks.push_back(plan.buffers[id].block);
      } else {
        arena.give_back(plan.buffers[id].position, room_for(plan.buffers[id]));
      }
    });
  }
  if (!plan.device_blocks.empty()) {
    number_device_positions(plan);
  }
}

}  // namespace lamina
