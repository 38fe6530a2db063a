// Running a kernel: block after block, with each block's threads as fibers.
#pragma once

#include <string>
#include <vector>

#include "cuda_emulator/machine.h"

namespace emulator {

using DescribeKernel = KernelInterface(Machine*);

struct Launch {
  DescribeKernel* describe = nullptr;
  Triple grid{};
  unsigned threads = 0;
  unsigned shared_bytes = 0;
  /// The bytes of each.
  std::vector<std::string> arguments;
};

/// One at a time. A warp runs as far as it can before the next starts, and the order of warps and
/// of blocks changes, so that a missing barrier shows. So does a missing wait: an asynchronous copy
/// spoils its destination at once, and fills it only when it is waited for.
void run_grid(Launch launch);

}  // namespace emulator
