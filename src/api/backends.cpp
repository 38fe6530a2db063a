#include "api/backends.h"

#include <charconv>
#include <cstdio>

#include "backends/cpu/backend.h"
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

}  // namespace

Target make_target(const Options& options) {
  if (options.backend != "cpu" && options.backend != "reference") {
    fail<Unsupported>("there is no backend \"{}\"; this build has cpu and reference",
                      options.backend);
  }
  if (options.device != 0) {
    fail<DeviceError>("the {} backend has no device {}, only device 0", options.backend,
                      options.device);
  }
  if (options.precision != "f32") {
    fail<Unsupported>("the {} backend has no precision \"{}\", only f32", options.backend,
                      options.precision);
  }
  Target target{.threads = thread_count(options),
                .fuse = options.fuse,
                .warn = options.warn ? options.warn : warn_on_standard_error};
  if (options.backend == "cpu") {
    target.backends.push_back(cpu::make_backend(cpu::choose_isa()));
  }
  if (options.backend == "reference" || options.fallback) {
    target.backends.push_back(make_reference_backend());
  }
  return target;
}

Machine describe_machine(const Options& options) {
  return {os::processor_name(),
          options.backend == "cpu" ? std::string(cpu::name_of(cpu::choose_isa())) : "none"};
}

std::vector<Device> devices() {
  Device processor{"cpu", os::processor_name(), true};
  try {
    processor.name += fmt::format(" ({})", cpu::name_of(cpu::choose_isa()));
  } catch (const Error& error) {
    processor.available = false;
    processor.reason = error.what();
  }
  return {processor, {"reference", "plain loops", true}};
}

std::string_view version() {
  return LAMINA_VERSION;
}

}  // namespace lamina
