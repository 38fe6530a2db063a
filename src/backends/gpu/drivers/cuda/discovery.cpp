#include <array>

#include "backends/gpu/drivers/cuda/device.h"
#include "backends/gpu/drivers/library.h"
#include "base/error.h"

namespace lamina::gpu {
namespace cuda {
namespace {

void check_discovery(Status status) {
  if (status == kNoDevice) {
    throw DeviceError("NVIDIA's driver is installed, but finds no GPU");
  }
  if (status != kSuccess) {
    fail<DeviceError>("NVIDIA's driver does not start: {}", describe_status(status));
  }
}

Candidate describe(int ordinal, int driver_version, const Compiler& compiler) {
  int handle = 0;
  check_discovery(cu().get_device(&handle, ordinal));
  const auto attribute = [&](int which) {
    int value = 0;
    check_discovery(cu().device_attribute(&value, which, handle));
    return value;
  };
  std::array<char, 256> name{};
  check_discovery(cu().device_name(name.data(), name.size() - 1, handle));
  DeviceInfo info;
  info.name = name.data();
  info.architecture = 10 * attribute(kMajorCapability) + attribute(kMinorCapability);
  info.processors = attribute(kProcessorCount);
  info.identity = fmt::format("cuda {}; {}; sm_{}; {} processors; NVRTC {}", driver_version,
                              info.name, info.architecture, info.processors, compiler.version());
  // The API has no attribute for this.
  info.is_software = info.name.find("emulator") != std::string::npos;
  info.dialect = Dialect::cuda;
  info.limits = {.buffer_bytes = kMostBufferBytes,
                 .buffers = kMostBuffers,
                 .shared_bytes = attribute(kMostSharedBytes),
                 .threads = 1024};
  // None counts as integrated, so that the devices keep CUDA's own numbers.
  return {info, false,
          [=] { return std::make_shared<CudaDevice>(ordinal, handle, info, compiler); }};
}

}  // namespace

const Api& cu() {
  static const Api api = [] {
    const Library library({"libcuda.so.1"});
    Api table;
#define LAMINA_FIND(name, symbol, ...) library.find(#symbol, table.name);
    LAMINA_CUDA_FUNCTIONS(LAMINA_FIND)
#undef LAMINA_FIND
    return table;
  }();
  return api;
}

}  // namespace cuda

std::vector<Candidate> find_cuda_devices() {
  using cuda::cu;
  int version = 0;
  int count = 0;
  cuda::check_discovery(cu().start(0));
  cuda::check_discovery(cu().version(&version));
  cuda::check_discovery(cu().count_devices(&count));
  cuda::check_discovery(count == 0 ? cuda::kNoDevice : cuda::kSuccess);
  const cuda::Compiler compiler = cuda::Compiler::find(version / 1000);
  std::vector<Candidate> candidates;
  candidates.reserve(count);
  for (int ordinal = 0; ordinal < count; ++ordinal) {
    candidates.push_back(cuda::describe(ordinal, version, compiler));
  }
  return candidates;
}

}  // namespace lamina::gpu
