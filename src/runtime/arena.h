// Lays a plan's temporary buffers out in one block of memory.
#pragma once

#include "runtime/plan.h"

namespace lamina {

/// The start and end of each block in use, in order. They are few.
using ArenaBlocks = std::vector<std::pair<int64_t, int64_t>>;

/// Takes the lowest gap that fits, which keeps a run in the few addresses that are already in
/// cache.
int64_t take_first_fit(ArenaBlocks& used, int64_t size);

/// Sets the position of each arena buffer, and the plan's `arena_bytes`. A buffer lives from the
/// first step that touches it to the last, and two share memory only if their lives do not meet.
///
/// A device's arena is a list of blocks, each of which holds one buffer at a time. So it is not
/// bound by the largest buffer that the device allows, and no kernel needs an aligned offset.
void lay_out_arena(Plan& plan);

}  // namespace lamina
