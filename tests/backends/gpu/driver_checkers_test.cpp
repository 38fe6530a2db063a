// Tests of the drivers and of kernels again, under tools that watch how an API is used.
#include "backends/gpu/driver_fixture.h"
#include "base/os.h"

namespace lamina::test {
namespace {

using testing::HasSubstr;
using testing::Not;

TEST(DriverCheckers, VulkansValidationFindsNothing) {
  const std::string output = run_tests(
      "Gpu/Drivers.*/vulkan:Gpu/GpuRuns.A*Submission*/vulkan*:Gpu/Tiles.Each*/vulkan*:-*Thousands*",
      {{"VK_INSTANCE_LAYERS", "VK_LAYER_KHRONOS_validation"},
       {"VK_LAYER_ENABLES", "VK_VALIDATION_FEATURE_ENABLE_SYNCHRONIZATION_VALIDATION_EXT"},
       // The layer has races of its own.
       {"TSAN_OPTIONS", "report_bugs=0"},
       {"VK_LOADER_DEBUG", "layer"}});
  EXPECT_THAT(output, HasSubstr("Insert instance layer \"VK_LAYER_KHRONOS_validation\""));
  EXPECT_THAT(output, Not(testing::ContainsRegex("Validation (Error|Warning)")));
}

const Variables under_oclgrind = {{"OCL_ICD_VENDORS", "/usr/lib/oclgrind/liboclgrind-rt-icd.so"},
                                  {"OCLGRIND_DATA_RACES", "1"},
                                  {"OCLGRIND_CHECK_API", "1"}};

TEST(DriverCheckers, OclgrindFindsNothing) {
  const std::string output = run_tests(
      "Gpu/Drivers.Copy*/opencl:Gpu/Drivers.Keep*/opencl:Gpu/Drivers.Let*/opencl:"
      "Gpu/Drivers.Leave*/opencl:Gpu/Tiles.*Depthwise*/opencl*:Gpu/GpuCases.*/"
      "opencl*_normalization:"
      "Gpu/GpuCases.*/opencl*pool*",
      under_oclgrind);
  EXPECT_THAT(output, Not(testing::ContainsRegex("Oclgrind|Invalid|data race")));
}

TEST(DriverCheckers, OclgrindFindsAReadOutOfBounds) {
  const std::string output = in_new_process(under_oclgrind, [] {
    const auto device = gpu::open_device("opencl", 0);
    const Adder adder(device);
    const auto sums = device->allocate(64);
    adder.add(*adder.upload(ramp(8)), *sums, 16, 1);
    adder.fetch(*sums, 16);
  });
  if (os::environment("LAMINA_TEST_CHILD").empty()) {
    EXPECT_THAT(output, HasSubstr("Invalid read"));
  }
}

}  // namespace
}  // namespace lamina::test
