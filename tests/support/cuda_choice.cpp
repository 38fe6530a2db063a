// The tests' CUDA is the emulator, unless LAMINA_TEST_CUDA is "hardware".

#include <dlfcn.h>
#include <gtest/gtest.h>

#include <cstdlib>

#include "backends/gpu/drivers/library.h"
#include "base/os.h"

namespace lamina::test {
namespace {

class WithEmulator final : public testing::Environment {
 public:
  void SetUp() override {
    if (os::environment("LAMINA_TEST_CUDA") == "hardware") {
      return;
    }
    // Whoever asks for the library by its name from now on gets this one.
    const std::filesystem::path file = gpu::binary_folder() / "cuda_emulator/libcuda.so.1";
    ASSERT_NE(dlopen(file.c_str(), RTLD_NOW), nullptr) << dlerror();
    setenv("LAMINA_NVRTC", file.c_str(), 1);
  }
};

// GoogleTest owns it.
[[maybe_unused]] const auto* const kWithEmulator =
    testing::AddGlobalTestEnvironment(std::make_unique<WithEmulator>().release());

}  // namespace
}  // namespace lamina::test
