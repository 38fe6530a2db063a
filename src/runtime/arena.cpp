#include "runtime/arena.h"

#include <algorithm>
#include <vector>

#include "base/os.h"

namespace lamina {
namespace {

/// The start and end of each block in use, in order. They are few.
using Blocks = std::vector<std::pair<int64_t, int64_t>>;

/// Takes the lowest gap that fits, which keeps the run in the few addresses that are already in
/// cache.
int64_t take_first_fit(Blocks& used, int64_t bytes) {
  int64_t position = 0;
  auto next = used.begin();
  while (next != used.end() && next->first - position < bytes) {
    position = next++->second;
  }
  used.emplace(next, position, position + bytes);
  return position;
}

}  // namespace

void lay_out_arena(Plan& plan) {
  constexpr int kUntouched = -1;
  std::vector<int> last_step(plan.buffers.size(), kUntouched);
  for (int index = 0; index < std::ssize(plan.steps); ++index) {
    plan.steps[index]->for_each_buffer([&](int buffer) { last_step[buffer] = index; });
  }
  Blocks used;
  std::vector<bool> placed(plan.buffers.size());
  for (int index = 0; index < std::ssize(plan.steps); ++index) {
    const Step& step = *plan.steps[index];
    step.for_each_buffer([&](int id) {
      Buffer& buffer = plan.buffers[id];
      if (buffer.role == Buffer::Role::arena && !placed[id]) {
        placed[id] = true;
        // The spare line keeps buffers of the same size off the same cache sets.
        const int64_t bytes = round_up(buffer.bytes, os::kAlignment) + os::kAlignment;
        buffer.position = take_first_fit(used, bytes);
        plan.arena_bytes = std::max(plan.arena_bytes, buffer.position + bytes);
      }
    });
    step.for_each_buffer([&](int id) {
      if (placed[id] && last_step[id] == index) {
        std::erase_if(used, [&](auto block) { return block.first == plan.buffers[id].position; });
      }
    });
  }
}

}  // namespace lamina
