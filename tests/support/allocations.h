// Counts the allocations of all threads.
#pragma once

#include <cstdint>

namespace lamina::test {

std::int64_t allocations_so_far();

}  // namespace lamina::test
