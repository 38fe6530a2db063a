#include <stdexcept>

#include "backends/cpu/weight_cache.h"
#include "base/os.h"
#include "base/thread_pool.h"
#include "support/checks.h"

namespace lamina::test {
namespace {

TEST(Stopping, ATeamLeavesItsOtherTasksUndone) {
  const auto allowance = std::make_shared<Allowance>(Limits(), nullptr);
  for (const int threads : {1, 2}) {
    std::atomic<bool> cancelled = false;
    std::atomic<int64_t> done = 0;
    const auto work = [&] {
      Team(threads).parallel(int64_t{1} << 40, [&](int64_t /*task*/, int /*thread*/) {
        if (++done == 100) {
          cancelled = true;
        }
      });
    };
    EXPECT_THROW(watched(allowance, work, {.cancelled = &cancelled}), Cancelled);
    EXPECT_GE(done, 100);
  }
}

TEST(Stopping, TheCallbackHasTheCallersArithmetic) {
  volatile float tiny = std::numeric_limits<float>::denorm_min();
  float twice = 0;
  const auto allowance = std::make_shared<Allowance>(Limits(), [&] {
    twice = 2 * tiny;
    return true;
  });
  const auto work = [] {
    for (const os::FlushDenormals flush;;) {
      check_stop();
    }
  };
  EXPECT_THROW(watched(allowance, work), Cancelled);
  EXPECT_GT(twice, 0);
}

TEST(Stopping, ATimeoutEndsTheWaitForALock) {
  const Guarded<std::vector<int>> cache;
  const auto held = cache.lock();
  std::jthread([&] {
    const auto allowance = std::make_shared<Allowance>(Limits(), nullptr);
    EXPECT_THROW(watched(allowance, [&] { cache.lock(); }, {std::chrono::milliseconds(1)}),
                 Cancelled);
  }).join();
}

TEST(Stopping, AHalfMadePackingIsNotKept) {
  cpu::WeightCache cache;
  const Tensor weight(DType::float32, {1});
  EXPECT_THROW(cache.find(weight, "", 1, [](void* /*to*/) { throw Cancelled(""); }), Cancelled);
  const auto packed = cache.find(weight, "", 1, [](void* to) { *static_cast<char*>(to) = 'x'; });
  EXPECT_EQ(*static_cast<const char*>(packed.get()), 'x');
}

TEST(Stopping, AnInterruptEndsOneLongStepAndTheSessionGoesOn) {
  TestModel m;
  const std::string x = m.input(Shape{1, 1, 8});
  const std::string w = m.input(Shape{1, 1, 4});
  m.output(m.node("Conv", {x, w}));
  std::function<bool()> interrupt = [] { return false; };
  const Session session =
      m.load({.backend = "reference", .interrupt = [&] { return interrupt(); }});
  // A million million multiplications.
  const Feeds endless{{x, m.uniform({1, 1, 1 << 21})}, {w, m.uniform({1, 1, 1 << 20})}};
  EXPECT_THROW(session.run(endless, {.timeout = std::chrono::milliseconds(20)}), Cancelled);
  interrupt = [] { return true; };
  EXPECT_THROW(session.run(endless), Cancelled);
  EXPECT_THROW(session.verify(endless), Cancelled);
  EXPECT_THROW(session.stream().run(endless), Cancelled);
  interrupt = []() -> bool { throw std::domain_error("mine"); };
  EXPECT_THROW(session.run(endless), std::domain_error);
  interrupt = [] { return false; };
  EXPECT_TRUE(is_close(session.run(m.feeds())[0], m.load().run(m.feeds())[0]));
}

}  // namespace
}  // namespace lamina::test
