#include "api/backends.h"

#include <fmt/format.h>

#include <algorithm>
#include <charconv>
#include <cstdio>

#include "api/integers.h"
#include "backends/cpu/backend.h"
#include "backends/gpu/backend.h"
#include "backends/gpu/drivers/drivers.h"
#include "base/error.h"
#include "base/os.h"
#include "lamina/devices.h"

namespace lamina {
namespace {

int thread_count(const Options& options) {
  int threads = 0;
  const std::string text = os::environment("LAMINA_THREADS");
  if (options.threads) {
    threads = *options.threads;
    if (threads < 1) {
      fail<InvalidInput>("threads must be at least 1, not {}", threads);
    }
  } else if (!text.empty()) {
    const char* end = text.data() + text.size();
    if (std::from_chars(text.data(), end, threads).ptr != end || threads < 1) {
      fail<InvalidInput>("LAMINA_THREADS must be a whole number from 1 up, not \"{}\"", text);
    }
  } else {
    threads = os::usable_cores();
  }
  return std::min(threads, kMaxThreads);
}

void warn_on_standard_error(std::string_view message) {
  std::fputs(fmt::format("lamina: warning: {}\n", message).c_str(), stderr);
}

std::filesystem::path cache_folder(const Options& options) {
  if (options.cache_dir) {
    return *options.cache_dir;
  }
  if (const std::string given = os::environment("LAMINA_CACHE_DIR"); !given.empty()) {
    return given == "none" ? "" : given;
  }
  const std::filesystem::path user = os::user_cache_folder();
  return user.empty() ? user : user / "lamina";
}

std::shared_ptr<const Backend> make_gpu_backend(std::string_view name, const Options& options,
                                                const Target& target) {
  const bool has_tf32 = name == "cuda";
  const bool is_tf32 = has_tf32 && options.precision == "tf32";
  if (options.precision != "f32" && options.precision != "f16" && !is_tf32) {
    fail<Unsupported>("the {} backend has no precision \"{}\", only f32{} and f16", name,
                      options.precision, has_tf32 ? ", tf32" : "");
  }
  const std::string limits = os::environment("LAMINA_GPU_LIMITS");
  if (!limits.empty() && limits != "least") {
    fail<InvalidInput>("LAMINA_GPU_LIMITS must be \"least\" or empty, not \"{}\"", limits);
  }
  return gpu::make_backend(
      options.borrow_gl_context ? gpu::borrow_gl_context() : gpu::open_device(name, options.device),
      {.name = name,
       .real_type = options.precision == "f16" ? DType::float16 : DType::float32,
       .cache_folder = cache_folder(options),
       .tunes = options.tune,
       .has_least_limits = !limits.empty(),
       .forced_tile = os::environment("LAMINA_GPU_TILE"),
       .warn = target.warn,
       .allows_tf32 = is_tf32});
}

void check_host_options(const Options& options) {
  if (options.backend != "cpu" && options.backend != "int16" && options.backend != "reference") {
    fail<Unsupported>("there is no backend \"{}\"; this build has cpu, {}, int16 and reference",
                      options.backend, fmt::join(gpu::driver_names(), ", "));
  }
  if (options.device != 0) {
    fail<DeviceError>("the {} backend has no device {}, only device 0", options.backend,
                      options.device);
  }
  const bool has_bf16 = options.backend == "cpu";
  if (options.precision != "f32" && !(has_bf16 && options.precision == "bf16")) {
    fail<Unsupported>("the {} backend has no precision \"{}\", only f32{}", options.backend,
                      options.precision, has_bf16 ? " and bf16" : "");
  }
}

}  // namespace

Target make_target(const Options& options) {
  const std::span<const std::string_view> drivers = gpu::driver_names();
  const auto driver = std::ranges::find(drivers, options.backend);
  const bool is_gpu = driver != drivers.end();
  if (!is_gpu) {
    check_host_options(options);
  }
  if (options.borrow_gl_context && options.backend != "gles") {
    fail<InvalidInput>("borrow_gl_context needs the gles backend, not {}", options.backend);
  }
  Target target{.threads = thread_count(options),
                .fuse = options.fuse,
                .warn = options.warn ? options.warn : warn_on_standard_error,
                .precision = options.precision};
  if (is_gpu) {
    target.backends.push_back(make_gpu_backend(*driver, options, target));
  }
  add_integer_backend(options, target);
  const bool falls_back = options.fallback || options.calibrate;
  if (options.backend == "cpu" || (falls_back && options.backend != "reference")) {
    target.backends.push_back(cpu::make_backend(cpu::choose_isa(), options.precision == "bf16"));
  }
  if (options.backend == "reference" || falls_back) {
    target.backends.push_back(make_reference_backend());
  }
  return target;
}

Machine describe_machine(const Target& target) {
  const Accelerator* accelerator = target.accelerator();
  return {accelerator != nullptr ? accelerator->device_name() : os::processor_name(),
          target.backends[0]->name() == "cpu" || target.backends[0]->is_in_integers()
              ? std::string(cpu::name_of(cpu::choose_isa()))
              : "none"};
}

std::vector<Device> devices() {
  Device processor{"cpu", os::processor_name(), true};
  try {
    processor.name += fmt::format(" ({})", cpu::name_of(cpu::choose_isa()));
  } catch (const Error& error) {
    processor.available = false;
    processor.reason = error.what();
  }
  std::vector<Device> all{processor, {"reference", "plain loops", true}};
  for (const std::string_view driver : gpu::driver_names()) {
    try {
      int index = 0;
      for (const gpu::DeviceInfo& info : gpu::list_devices(driver)) {
        all.push_back({std::string(driver), info.name, true, "", index++, info.is_software});
      }
    } catch (const DeviceError& error) {
      all.push_back({std::string(driver), "", false, error.what()});
    }
  }
  processor.backend = "int16";
  all.push_back(processor);
  return all;
}

std::string_view version() {
  return LAMINA_VERSION;
}

}  // namespace lamina
