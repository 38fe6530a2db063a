#include "backends/gpu/drivers/driver_device.h"

#include "backends/gpu/drivers/process.h"
#include "base/error.h"

namespace lamina::gpu {

void Batch::read_texture(const Texture& /*from*/, DriverMemory& /*to*/) {
  throw InvalidInput("only the gles backend takes a texture");
}

void Batch::write_texture(const DriverMemory& /*from*/, const Texture& /*to*/) {
  throw InvalidInput("only the gles backend gives a texture");
}

DriverDevice::DriverDevice() : generation_(process_generation()) {}

std::shared_ptr<Memory> DriverDevice::allocate(int64_t bytes) {
  const Turn turn(*this);
  if (bytes <= 0 || bytes > info_.limits.buffer_bytes) {
    fail<DeviceError>("a buffer of {} bytes is past the limit of {}, which is {} bytes", bytes,
                      info_.name, info_.limits.buffer_bytes);
  }
  return make_memory(bytes);
}

std::shared_ptr<Program> DriverDevice::compile(const KernelText& kernel) {
  const Turn turn(*this);
  check_kernel(kernel);
  return compile_text(kernel);
}

std::shared_ptr<Program> DriverDevice::load(const KernelText& kernel, std::string_view binary) {
  const Turn turn(*this);
  check_kernel(kernel);
  return binary.empty() ? nullptr : load_binary(kernel, binary);
}

void DriverDevice::check_kernel(const KernelText& kernel) const {
  const auto check = [&](std::string_view what, int count, int least, int most) {
    if (count < least || count > most) {
      refuse_kernel(kernel, fmt::format("it has {} {}, and the limit is {}", count, what, most));
    }
  };
  check("buffers", kernel.buffers, 0, info_.limits.buffers);
  check("parameters", kernel.parameters, 0, KernelText::kMostParameters);
  check("threads", kernel.threads, 1, info_.limits.threads);
}

bool DriverDevice::is_inherited() const {
  return generation_ != process_generation();
}

void DriverDevice::check_usable() const {
  if (is_inherited()) {
    refuse_forked_child();
  }
  if (lost_) {
    fail<DeviceError>("the device {} was lost: make a new session", info_.name);
  }
}

bool DriverDevice::may_release() const {
  return !is_inherited() && !is_exiting();
}

void DriverDevice::lose(std::string_view cause) {
  lost_ = true;
  fail<DeviceError>("the device {} was lost ({}): make a new session", info_.name, cause);
}

void DriverDevice::run_out_of_memory(std::string_view cause) const {
  fail<DeviceError>("out of memory on {}: {}", info_.name, cause);
}

void DriverDevice::refuse_kernel(const KernelText& kernel, std::string_view log) const {
  log = log.substr(0, log.find('\0'));
  fail<DeviceError>("cannot compile the kernel {} for {}: {}", kernel.name, info_.name,
                    log.substr(0, log.find_last_not_of(" \n") + 1));
}

}  // namespace lamina::gpu
