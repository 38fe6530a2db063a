// Most of these harm their process, so they run in a new one.
#include <sys/resource.h>
#include <sys/wait.h>
#include <unistd.h>

#include <fstream>

#include "backends/gpu/driver_fixture.h"
#include "backends/gpu/drivers/cuda/api.h"
#include "backends/gpu/drivers/gles/api.h"
#include "backends/gpu/drivers/opencl/api.h"
#include "backends/gpu/drivers/vulkan/device.h"
#include "base/os.h"

namespace lamina::test {
namespace {

using gpu::Device;

class DriverFailures : public EachDriver {};

LAMINA_FOR_EACH_DRIVER(DriverFailures);

TEST_P(DriverFailures, AMissingLibraryIsNamed) {
  const std::map<std::string, std::string> libraries = {{"gles", "libEGL.so"},
                                                        {"opencl", "libOpenCL.so"},
                                                        {"vulkan", "libvulkan.so"},
                                                        {"cuda", "libcuda.so"}};
  const std::string& name = libraries.at(GetParam());
  // The loader stops at the first file of the name.
  const ScratchFolder folder;
  std::ofstream(folder.path / name).close();
  std::ofstream(folder.path / (name + ".1")).close();
  const std::string folders = folder.path.string() + ":" + os::environment("LD_LIBRARY_PATH");
  in_new_process({{"LD_LIBRARY_PATH", folders}, {"LAMINA_TEST_CUDA", "hardware"}}, [&] {
    const auto is_named = fails_with("cannot load the library " + name);
    EXPECT_THAT([&] { gpu::list_devices(GetParam()); }, is_named);
    EXPECT_THAT([&] { open(); }, is_named);
  });
}

TEST_P(DriverFailures, ALibraryWithNoDriverSaysSo) {
  in_new_process({{"__EGL_VENDOR_LIBRARY_FILENAMES", "/dev/null"},
                  {"CUDA_VISIBLE_DEVICES", "-1"},
                  {"OCL_ICD_VENDORS", "/dev/null"},
                  {"VK_ICD_FILENAMES", "/dev/null"}},
                 [&] { EXPECT_THAT([&] { open(); }, fails_with("driver is installed")); });
}

/// While it lives, the process may map only a little more than it has.
class TightAddressSpace {
 public:
  TightAddressSpace() {
    getrlimit(RLIMIT_AS, &before_);
    rlim_t pages = 0;
    std::ifstream("/proc/self/statm") >> pages;
    const rlimit tight{pages * getpagesize() + (64 << 20), before_.rlim_max};
    setrlimit(RLIMIT_AS, &tight);
  }
  ~TightAddressSpace() { setrlimit(RLIMIT_AS, &before_); }

 private:
  rlimit before_{};
};

TEST_P(DriverFailures, ADeviceOutlivesRunningOutOfMemory) {
  constexpr const char* kNull = "allocator_may_return_null=1";
  in_new_process({{"ASAN_OPTIONS", kNull}, {"TSAN_OPTIONS", kNull}}, [&] {
    const auto device = open();
    const Device::Turn turn(*device);
    const auto exhaust = [&] {
      const TightAddressSpace tight;
      std::vector<std::shared_ptr<gpu::Memory>> buffers(10'000);
      for (auto& buffer : buffers) {
        buffer = device->allocate(device->info().limits.buffer_bytes);
      }
    };
    EXPECT_THAT(exhaust, fails_with("out of memory on"));
    EXPECT_FALSE(device->is_lost());
    EXPECT_TRUE(Adder(device).works());
  });
}

/// Has the API answer a wait as it does after a reset of the GPU. Gives a way to undo that.
std::function<void()> simulate_reset(Device& device) {
  const auto replace = [](auto& function, auto fake) -> std::function<void()> {
    return [&function, real = std::exchange(function, fake)] { function = real; };
  };
  switch (device.info().dialect) {
    case gpu::Dialect::glsl_es:
      return replace(const_cast<gpu::gles::Api&>(gpu::gles::gl()).glGetError,
                     []() -> GLenum { return GL_CONTEXT_LOST_KHR; });
    case gpu::Dialect::opencl:
      return replace(const_cast<gpu::opencl::Api&>(gpu::opencl::cl()).clWaitForEvents,
                     [](cl_uint, const cl_event*) { return CL_OUT_OF_RESOURCES; });
    case gpu::Dialect::cuda:
      return replace(const_cast<gpu::cuda::Api&>(gpu::cuda::cu()).wait_for_event,
                     [](gpu::cuda::Event) { return gpu::cuda::kLaunchTimeout; });
    default:
      return replace(static_cast<gpu::vulkan::VulkanDevice&>(device).vk.vkWaitForFences,
                     [](VkDevice, uint32_t, const VkFence*, VkBool32, uint64_t) {
                       return VK_ERROR_DEVICE_LOST;
                     });
  }
}

TEST_P(DriverFailures, ALostDeviceStaysLostAndIsOpenedAnew) {
  in_new_process({}, [&] {
    std::weak_ptr<Device> lost;
    {
      const auto device = open();
      lost = device;
      const Adder adder(device);
      const auto memory = adder.upload(ramp(64));
      adder.queue->submit();
      // A GPU that was reset runs nothing any more.
      static_cast<gpu::DriverDevice&>(*device).finish();
      const auto undo = simulate_reset(*device);
      EXPECT_THAT([&] { adder.queue->wait(); }, fails_with("was lost"));
      undo();
      adder.queue->abandon();
      EXPECT_TRUE(device->is_lost());
      EXPECT_THAT([&] { device->allocate(32); }, fails_with("was lost"));
      EXPECT_THAT([&] { adder.fetch(*memory, 64); }, fails_with("was lost"));
    }
    EXPECT_TRUE(Adder(open()).works());
    EXPECT_TRUE(lost.expired());
  });
}

TEST_P(DriverFailures, AForkedChildGetsErrorsAndCanExit) {
  in_new_process({{"ASAN_OPTIONS", "detect_leaks=0"}}, [&] {
    const auto device = open();
    std::optional<Adder> adder(device);
    auto memory = adder->upload(ramp(64));
    adder->add(*memory, *memory, 64, 1);
    adder->queue->submit();
    std::optional<Device::Turn> turn(*device);
    std::fflush(stdout);
    const pid_t child = fork();
    if (child == 0) {
      EXPECT_THAT([&] { device->allocate(32); }, fails_with("forked child"));
      EXPECT_THAT([&] { adder->queue->wait(); }, fails_with("forked child"));
      EXPECT_THAT([&] { open(); }, fails_with("forked child"));
      EXPECT_THAT([&] { gpu::list_devices(GetParam()); }, fails_with("forked child"));
      turn.reset();
      adder.reset();
      memory.reset();
      std::exit(HasFailure() ? 1 : 0);
    }
    int status = -1;
    waitpid(child, &status, 0);
    EXPECT_EQ(status, 0);
    EXPECT_EQ(adder->fetch(*memory, 64), ramp(64, 1));
  });
}

TEST_P(DriverFailures, TheProcessMayExitWithWorkInFlight) {
  // With the drivers' own caches off, they are still compiling in the background at the exit.
  in_new_process({{"POCL_KERNEL_CACHE", "0"}, {"MESA_SHADER_CACHE_DISABLE", "true"}}, [&] {
    // Made before the driver starts, and so destroyed after its exit handlers have run.
    static std::optional<Adder> adder;
    static std::shared_ptr<gpu::Memory> memory;
    adder.emplace(open());
    memory = adder->upload(ramp(65536));
    adder->add(*memory, *memory, 65536, 1);
    adder->queue->submit();
  });
}

TEST(VulkanCompiler, IsNeededOnlyToCompile) {
  in_new_process({{"LAMINA_GLSLANG", "/dev/null"}}, [] {
    const auto device = gpu::open_device("vulkan", 0);
    EXPECT_NE(device->allocate(32), nullptr);
    EXPECT_THAT([&] { device->compile(adding_kernel(*device)); }, fails_with("cannot load"));
  });
}

}  // namespace
}  // namespace lamina::test
