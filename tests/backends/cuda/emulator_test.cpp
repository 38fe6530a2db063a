// The emulator must notice the mistakes that the other tests rely on it to notice.

#include "backends/cuda/cuda_fixture.h"

namespace lamina::test {
namespace {

/// Runs the body on a group of 64 threads, with 64 words in `from`, `to` and `words`, which is
/// shared.
Words emulated(const std::string& body) {
  const auto device = gpu::open_device("cuda", 0);
  const std::string text = R"(extern __shared__ int scratch[];
extern "C" __global__ void run(int* from, int* to) {
  int* words = scratch;
  int i = threadIdx.x;
)" + body + "\n}\n";
  const Adder adder(device, device->compile({"mistake", text, 2, 0, 64, 256}));
  const auto from = adder.upload(ramp(64));
  const auto to = adder.upload(Words(64));
  adder.queue->dispatch(*adder.program, std::array{from.get(), to.get()}, {}, {});
  return adder.fetch(*to, 64);
}

TEST(CudaEmulator, ShowsAMissingBarrier) {
  EXPECT_EQ(emulated("words[63 - i] = from[63 - i]; __syncthreads(); to[i] = words[i];"), ramp(64));
  EXPECT_NE(emulated("words[63 - i] = from[63 - i]; to[i] = words[i];"), ramp(64));
}

TEST(CudaEmulator, ShowsAMissingWaitForACopy) {
  const auto waiting_for_all_but = [](const std::string& count) {
    return emulated(
        R"( asm("cp.async.ca.shared.global [%0], [%1], %2, %2;" :: "r"(4 * i), "l"(from + i), "n"(4));
 asm("cp.async.commit_group;");
 asm("cp.async.wait_group %0;" :: "n"()" +
        count + R"());
 to[i] = words[i];
 asm("cp.async.wait_group %0;" :: "n"(0));)");
  };
  EXPECT_EQ(waiting_for_all_but("0"), ramp(64));
  EXPECT_EQ(waiting_for_all_but("1"), Words(64, -1));
}

TEST(CudaEmulator, FaultsOutOfBoundsAndOffAlignment) {
  GTEST_FLAG_SET(death_test_style, "threadsafe");
  EXPECT_DEATH(emulated("to[i] = from[i + 1];"), "");
  EXPECT_DEATH(emulated("to[i] = words[i + 1];"), "");
  EXPECT_DEATH(emulated("to[i - 1] = 0;"), "before the start");
  EXPECT_DEATH(emulated("to[i] = *(long*)(from + 1);"), "");
}

}  // namespace
}  // namespace lamina::test
