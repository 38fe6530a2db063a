// Small kernels in each dialect, and ways to run them on a driver alone.
#pragma once

#include <gmock/gmock.h>

#include <filesystem>
#include <functional>
#include <map>

#include "backends/gpu/drivers/drivers.h"

namespace lamina::test {

using Words = std::vector<std::int32_t>;

constexpr int kProbeThreads = 8;

/// `statement` may use the arrays `from` and `to`, the thread's number `index` in a grid that is
/// one group wide, and `parameter(i)`.
gpu::KernelText probe_kernel(const gpu::Device& device, const std::string& statement,
                             int parameters = 4);

/// to = from + parameter(0)
gpu::KernelText adding_kernel(const gpu::Device& device);

/// 0, 1, 2 and so on, from `first` on.
Words ramp(std::size_t count, std::int32_t first = 0);

/// A queue and the adding kernel. The caller has a turn.
struct Adder {
  explicit Adder(std::shared_ptr<gpu::Device> on, std::shared_ptr<gpu::Program> kernel = nullptr);

  std::shared_ptr<gpu::Memory> upload(const Words& words) const;
  void add(gpu::Memory& from, gpu::Memory& to, std::size_t count, std::int32_t amount) const;
  Words fetch(const gpu::Memory& memory, std::size_t count) const;

  /// Whether a whole run gives the right sums.
  bool works() const;

  std::shared_ptr<gpu::Device> device;
  std::shared_ptr<gpu::Program> program;
  std::unique_ptr<gpu::Queue> queue;
};

template <class Kind = DeviceError>
auto fails_with(const std::string& part) {
  return testing::ThrowsMessage<Kind>(testing::HasSubstr(part));
}

/// An empty folder, removed when this is destroyed.
struct ScratchFolder {
  ScratchFolder();
  ~ScratchFolder();
  ScratchFolder(const ScratchFolder&) = delete;
  ScratchFolder& operator=(const ScratchFolder&) = delete;

  std::filesystem::path path;
};

using Variables = std::map<std::string, std::string>;

/// Runs tests in a new process with these environment variables. Expects at least one, and all of
/// them to pass and exit cleanly. Gives what they printed.
std::string run_tests(const std::string& filter, const Variables& variables);

/// Runs the current test again in that way. There, this calls `body` and gives nothing.
std::string in_new_process(const Variables& variables, const std::function<void()>& body);

class EachDriver : public testing::TestWithParam<std::string> {
 protected:
  std::shared_ptr<gpu::Device> open() const { return gpu::open_device(GetParam(), 0); }
};

#define LAMINA_FOR_EACH_DRIVER(suite)                                                       \
  INSTANTIATE_TEST_SUITE_P(Gpu, suite, testing::Values("gles", "opencl", "vulkan", "cuda"), \
                           [](const auto& each) { return each.param; })

}  // namespace lamina::test
