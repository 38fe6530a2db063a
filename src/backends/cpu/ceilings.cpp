#include "backends/cpu/ceilings.h"

#include <algorithm>
#include <chrono>
#include <cstring>
#include <map>

#include "backends/cpu/kernels/probes.h"
#include "backends/cpu/kernels/staged.h"
#include "base/guarded.h"
#include "base/os.h"
#include "base/thread_pool.h"

namespace lamina::cpu {
namespace {

/// Billions a second, when each thread's `probe` gives the amount that it did. A disturbance only
/// ever slows a trial, so the best counts, and short ones have the best chance.
double best_rate(Team& team, int threads, int64_t trials,
                 FunctionRef<double(int64_t trial, int64_t part)> probe) {
  using Clock = std::chrono::steady_clock;
  std::vector<double> amounts(threads);
  double best = 0;
  for (int64_t trial = 0; trial < trials; ++trial) {
    const Clock::time_point start = Clock::now();
    team.parallel(threads,
                  [&](int64_t part, int /*thread*/) { amounts[part] = probe(trial, part); });
    const std::chrono::duration<double, std::nano> time = Clock::now() - start;
    best = std::max(best, amounts[0] * threads / std::max(time.count(), 1.0));
  }
  return best;
}

/// Caches differ too much, and virtual machines misreport them, so each power of two is tried.
std::vector<Ceilings::Bandwidth> measure_bandwidths(const Probes& probes, Team& team, int threads) {
  // For each thread. A processor has some 4 MiB of cache for each core, but a few threads may have
  // all of it to themselves.
  constexpr int64_t kSmallestPart = 16 << 10;
  constexpr int64_t kTrialBytes = 4 << 20;
  int64_t largest_part = 128 << 20;
  while (largest_part > 2 * kTrialBytes && largest_part / 2 * threads >= 128 << 20) {
    largest_part /= 2;
  }
  const std::shared_ptr<void> memory = os::allocate(largest_part * threads);
  const auto start_of = [&](int64_t part) {
    return static_cast<std::byte*>(memory.get()) + part * largest_part;
  };
  // Untouched pages would all be one page of zeros.
  team.parallel(
      threads, [&](int64_t part, int /*thread*/) { std::memset(start_of(part), 1, largest_part); });

  std::vector<Ceilings::Bandwidth> found;
  for (int64_t bytes = largest_part; bytes >= kSmallestPart; bytes /= 2) {
    // A trial is many passes over a small part, or the next slice of a large one.
    const int64_t slice = std::min(bytes, kTrialBytes);
    const int64_t slices = bytes / slice;
    double gbps = found.empty() ? 0 : found.back().gbps;
    // Which of them moves more depends on the processor and on the cache.
    for (const Probes::Stream stream : {probes.read, probes.copy}) {
      const auto probe = [&](int64_t trial, int64_t part) {
        stream(start_of(part) + trial % slices * slice, slice, kTrialBytes / slice);
        return static_cast<double>(kTrialBytes);
      };
      gbps = std::max(gbps, best_rate(team, threads, std::max<int64_t>(2 * slices, 8), probe));
    }
    found.push_back({bytes * threads, gbps});
  }
  std::ranges::reverse(found);
  return found;
}

/// One block, whose steps all read the same inputs.
double multiply_staged(const StagedKernels& kernels) {
  constexpr int64_t kSteps = 16;
  constexpr double kCycles = 800'000;
  constexpr int64_t kSide = StagedBlock::kSide;
  alignas(os::kAlignment) std::array<std::byte, kSteps * StagedBlock::kStepBytes> operands;
  alignas(os::kAlignment) std::array<float, kSide * kSide> sums;
  operands.fill(std::byte{0x3C});
  const std::array<int64_t, kSteps> steps{};
  const auto rounds = static_cast<int64_t>(kCycles / kernels.step_cycles) / kSteps;
  const StagedScope scope(kernels);
  for (int64_t round = 0; round < rounds; ++round) {
    kernels.multiply({.inputs = operands.data(),
                      .steps = steps,
                      .weights = operands.data(),
                      .rows = kSide,
                      .columns = kSide,
                      .sums = sums.data(),
                      .stride = kSide * sizeof(float)},
                     [] {});
  }
  return static_cast<double>(2 * rounds * kSteps * kSide * kSide * kernels.step_terms());
}

Ceilings measure_ceilings(Isa isa, int threads, const StagedKernels* bfloat16,
                          const StagedKernels* bytes) {
  // About a quarter of a millisecond a trial. The first ones bring the clock up to speed.
  constexpr int64_t kRounds = 100'000;
  constexpr int kTrials = 60;
  const Probes probes = probes_for(isa);
  Team team(threads);
  const auto rate_of = [&](Probes::Arithmetic probe) {
    return best_rate(team, threads, kTrials,
                     [&](int64_t /*trial*/, int64_t /*part*/) { return probe(kRounds); });
  };
  const auto staged_rate = [&](const StagedKernels* kernels) {
    const auto probe = [&](int64_t /*trial*/, int64_t /*part*/) {
      return multiply_staged(*kernels);
    };
    return kernels != nullptr ? best_rate(team, threads, kTrials, probe) : 0;
  };
  return {.gflops = rate_of(probes.floats),
          .int8_gops = std::max(rate_of(probes.bytes), staged_rate(bytes)),
          .bfloat16_gflops = staged_rate(bfloat16),
          .bandwidths = measure_bandwidths(probes, team, threads)};
}

}  // namespace

Ceilings measured_ceilings(Isa isa, int threads) {
  threads = std::min(threads, os::usable_cores());
  const StagedKernels* bytes = has_amx(isa) ? staged_kernels(isa, Term::unsigned_byte) : nullptr;
  const StagedKernels* bfloat16 = staged_kernels(isa, Term::bfloat16);
  // It is held while measuring, since two measurements at once would spoil each other.
  static const Guarded<std::map<std::tuple<Isa, int, const void*, const void*>, Ceilings>> all;
  const auto known = all.lock();
  const auto key = std::tuple(isa, threads, bfloat16, bytes);
  auto found = known->find(key);
  if (found == known->end()) {
    found = known->emplace(key, measure_ceilings(isa, threads, bfloat16, bytes)).first;
  }
  return found->second;
}

}  // namespace lamina::cpu
