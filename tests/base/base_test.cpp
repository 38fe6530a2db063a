#include <gmock/gmock.h>
#include <sys/wait.h>
#include <unistd.h>

#include <cmath>
#include <fstream>
#include <numeric>
#include <thread>

#include "base/elements.h"
#include "base/os.h"
#include "base/thread_pool.h"
#include "lamina/error.h"

namespace lamina {
namespace {

using testing::ElementsAre;

/// Whether each task ran once, and no two at a time as the same thread.
bool runs_each_task_once(int threads, int tasks) {
  std::vector<std::atomic<int>> runs(tasks);
  std::vector<std::atomic<int>> inside(threads);
  std::atomic<bool> clashed = false;
  Team team(threads);
  team.parallel(tasks, [&](int64_t task, int thread) {
    if (inside.at(thread)++ != 0) {
      clashed = true;
    }
    ++runs[task];
    --inside[thread];
  });
  return !clashed && std::ranges::all_of(runs, [](const auto& count) { return count == 1; });
}

/// Returns only if two threads really take part.
void meet() {
  std::atomic<int> arrived = 0;
  Team team(2);
  team.parallel(2, [&](int64_t /*task*/, int /*thread*/) {
    for (++arrived; arrived < 2;) {
      std::this_thread::yield();
    }
  });
}

TEST(Team, RunsEachTaskOnceWhileOtherTeamsCompete) {
  std::vector<std::jthread> callers;
  for (int caller = 1; caller <= 4; ++caller) {
    callers.emplace_back([caller] {
      for (int tasks = 0; tasks < 300; ++tasks) {
        EXPECT_TRUE(runs_each_task_once(caller, tasks));
      }
    });
  }
}

TEST(Team, WakesAWorkerThatHasGoneToSleep) {
  for (int round = 0; round < 20; ++round) {
    meet();
    std::this_thread::sleep_for(std::chrono::microseconds(100 * round));
  }
  EXPECT_TRUE(runs_each_task_once(2, 100));
}

TEST(Team, HasWorkersInAForkedChild) {
  meet();
  const pid_t child = fork();
  if (child == 0) {
    alarm(60);
    meet();
    _exit(0);
  }
  int status = -1;
  waitpid(child, &status, 0);
  EXPECT_EQ(status, 0);
}

TEST(ControlGroups, TheTightestQuotaCountsInEitherVersion) {
  const std::filesystem::path root = testing::TempDir() + "groups" + std::to_string(getpid());
  std::filesystem::create_directories(root / "a/b");
  std::filesystem::create_directories(root / "cpu,cpuacct");
  std::ofstream(root / "a/b/cpu.max") << "max 100000\n";
  EXPECT_EQ(os::quota_cores("0::/a/b\n", root), 0);
  std::ofstream(root / "a/cpu.max") << "250000 100000\n";
  std::ofstream(root / "cpu.max") << "800000 100000\n";
  EXPECT_EQ(os::quota_cores("0::/a/b\n", root), 3);
  std::ofstream(root / "cpu,cpuacct/cpu.cfs_quota_us") << "50000\n";
  std::ofstream(root / "cpu,cpuacct/cpu.cfs_period_us") << "100000\n";
  EXPECT_EQ(os::quota_cores("5:memory:/x\n4:cpu,cpuacct:/outside/the/container\n", root), 1);
  std::ofstream(root / "a/b/memory.max") << "max\n";
  EXPECT_EQ(os::quota_bytes("0::/a/b\n", root), 0);
  std::ofstream(root / "a/memory.max") << "8589934592\n";
  EXPECT_EQ(os::quota_bytes("0::/a/b\n", root), 8589934592);
  std::filesystem::remove_all(root);
}

TEST(Elements, EverySixteenBitFloatSurvivesARoundTrip) {
  for (const DType dtype : {DType::float16, DType::bfloat16}) {
    const Tensor all(dtype, {1 << 16});
    auto* bits = static_cast<std::uint16_t*>(all.data());
    std::iota(bits, bits + all.size(), 0);
    const std::vector<double> values = to_doubles(all);
    store(values, all);
    for (int index = 0; index < all.size(); ++index) {
      ASSERT_TRUE(bits[index] == index ||
                  (std::isnan(values[index]) &&
                   std::isnan(to_doubles(borrow(dtype, {}, bits + index))[0])));
    }
  }
}

TEST(Elements, HalfPrecisionRoundsToEven) {
  const Tensor half(DType::float16, {6});
  store(std::vector<double>{2049, 2051, 65519, 65520, 0x1p-25, 0x1.1p-25}, half);
  EXPECT_THAT(to_doubles(half), ElementsAre(2048, 2052, 65504, INFINITY, 0, 0x1p-24));
}

TEST(Tensor, RefusesImpossibleShapes) {
  EXPECT_THROW(Tensor(DType::float32, {-1}), InvalidInput);
  EXPECT_THROW(Tensor(DType::float32, {1LL << 32, 1LL << 32, 0}), InvalidInput);
  EXPECT_THROW(Tensor(DType::float32, {2}).data<int>(), InvalidInput);
}

}  // namespace
}  // namespace lamina
