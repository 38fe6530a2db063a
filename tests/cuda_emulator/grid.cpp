#include "cuda_emulator/grid.h"

#include <algorithm>
#include <cstdint>
#include <cstring>
#include <deque>
#include <memory>

#include "cuda_emulator/fiber.h"
#include "cuda_emulator/warp.h"

namespace emulator {
namespace {

enum class State { ready, at_barrier, at_collective, done };

struct Copy {
  char* to;
  const void* from;
  int bytes;
  int given_bytes;
  int group;
};

struct Thread {
  Fiber fiber;
  State state = State::done;
  Collective instruction{};
  Registers* registers = nullptr;
  std::vector<Copy> copies;
  int committed_groups = 0;
};

struct Processor {
  Machine machine{};
  KernelInterface kernel{};
  std::vector<void*> arguments;
  std::span<char> shared;
  std::deque<Thread> threads;
  Thread* running = nullptr;
  unsigned launches = 0;
};

/// Never destroyed: kernels still run while the process exits.
Processor& processor = *std::make_unique<Processor>().release();

void pause_as(State state) {
  processor.running->state = state;
  processor.running->fiber.pause();
}

void run_thread() {
  processor.kernel.run(processor.arguments.data());
  if (!processor.running->copies.empty()) {
    report("a thread has ended with copies that it never waited for");
  }
  pause_as(State::done);
}

void await_collective(Collective instruction, Registers& registers) {
  processor.running->instruction = instruction;
  processor.running->registers = &registers;
  pause_as(State::at_collective);
}

void start_copy(unsigned to, const void* from, int bytes, int given_bytes) {
  if (reinterpret_cast<std::uintptr_t>(from) % bytes != 0 || given_bytes < 0 ||
      given_bytes > bytes) {
    report("the source of a cp.async is misaligned, or of a size out of range");
  }
  // The manual does not promise that the address of an empty source goes unused.
  static_cast<void>(*static_cast<const volatile char*>(from));
  char* place = shared_bytes_at(processor.shared, to, bytes);
  std::memset(place, 0xFF, bytes);
  Thread& thread = *processor.running;
  thread.copies.push_back({place, from, bytes, given_bytes, thread.committed_groups});
}

void wait_for_copies(int groups_left) {
  Thread& thread = *processor.running;
  std::erase_if(thread.copies, [&](const Copy& copy) {
    if (copy.group >= thread.committed_groups - groups_left) {
      return false;
    }
    std::memset(copy.to, 0, copy.bytes);
    std::memcpy(copy.to, copy.from, copy.given_bytes);
    return true;
  });
}

/// Until each of its threads is done or at a barrier.
void run_warp(unsigned first, unsigned count) {
  for (;;) {
    Warp warp{};
    int gathered = 0;
    const Thread& leader = processor.threads[first];
    for (unsigned lane = 0; lane < count; ++lane) {
      Thread& thread = processor.threads[first + lane];
      if (thread.state == State::ready || thread.state == State::at_collective) {
        processor.running = &thread;
        processor.machine.thread.x = first + lane;
        thread.fiber.resume();
      }
      if (thread.state == State::at_collective) {
        warp[lane] = thread.registers;
        gathered += thread.instruction == leader.instruction ? 1 : kWarp + 1;
      }
    }
    if (gathered == 0) {
      return;
    }
    if (gathered != kWarp) {
      report("the threads of a warp have parted ways at an instruction that needs them all");
    }
    execute_together(leader.instruction, warp, processor.shared);
  }
}

void run_block(unsigned threads, bool is_backwards) {
  std::ranges::fill(processor.shared, '\xFF');
  for (unsigned index = 0; index < threads; ++index) {
    Thread& thread = processor.threads[index];
    thread.state = State::ready;
    thread.fiber.start(run_thread);
  }
  const unsigned warps = (threads + kWarp - 1) / kWarp;
  for (bool goes_on = true; goes_on;) {
    for (unsigned turn = 0; turn < warps; ++turn) {
      const unsigned first = kWarp * (is_backwards ? warps - 1 - turn : turn);
      run_warp(first, std::min<unsigned>(kWarp, threads - first));
    }
    goes_on = false;
    for (unsigned index = 0; index < threads; ++index) {
      if (State& state = processor.threads[index].state; state == State::at_barrier) {
        state = State::ready;
        goes_on = true;
      }
    }
  }
}

}  // namespace

void run_grid(Launch launch) {
  const Guarded shared(launch.shared_bytes);
  processor.shared = {shared.data(), shared.bytes()};
  processor.machine = {.grid = launch.grid,
                       .shared = shared.data(),
                       .barrier = [] { pause_as(State::at_barrier); },
                       .execute = await_collective,
                       .start_copy = start_copy,
                       .commit_copies = [] { ++processor.running->committed_groups; },
                       .wait_for_copies = wait_for_copies};
  processor.kernel = launch.describe(&processor.machine);
  processor.arguments.clear();
  for (std::string& argument : launch.arguments) {
    processor.arguments.push_back(argument.data());
  }
  while (processor.threads.size() < launch.threads) {
    processor.threads.emplace_back();
  }
  // Not every other one: a plan of two kernels would then always run the same way.
  const bool is_backwards = __builtin_parity(++processor.launches) != 0;
  const unsigned blocks = launch.grid.x * launch.grid.y;
  for (unsigned turn = 0; turn < blocks; ++turn) {
    const unsigned block = is_backwards ? blocks - 1 - turn : turn;
    processor.machine.block = {block % launch.grid.x, block / launch.grid.x, 0};
    run_block(launch.threads, turn % 2 != is_backwards);
  }
}

}  // namespace emulator
