#include "runtime/arena.h"

#include <algorithm>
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

int64_t take_first_fit(ArenaBlocks& used, int64_t size) {
  int64_t position = 0;
  auto next = used.begin();
  while (next != used.end() && next->first - position < size) {
    position = next++->second;
  }
  used.emplace(next, position, position + size);
  return position;
}

void lay_out_arena(Plan& plan) {
  constexpr int kUntouched = -1;
  std::vector<int> last_step(plan.buffers.size(), kUntouched);
  for (int index = 0; index < std::ssize(plan.steps); ++index) {
    plan.steps[index]->for_each_buffer([&](int buffer) { last_step[buffer] = index; });
  }
  ArenaBlocks used;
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
        // The spare line keeps buffers of the same size off the same cache sets.
        const int64_t bytes = round_up(buffer.bytes, os::kAlignment) + os::kAlignment;
        buffer.position = take_first_fit(used, bytes);
        plan.arena_bytes = std::max(plan.arena_bytes, buffer.position + bytes);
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
        std::erase_if(used, [&](auto block) { return block.first == plan.buffers[id].position; });
      }
    });
  }
  if (!plan.device_blocks.empty()) {
    number_device_positions(plan);
  }
}

}  // namespace lamina
