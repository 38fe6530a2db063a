#include "base/allowance.h"

#include <utility>

#include "base/error.h"
#include "base/os.h"
#include "base/watch.h"

namespace lamina {

Allowance::Allowance(const Limits& given, std::function<bool()> interrupter)
    : limits(given), interrupt(std::move(interrupter)) {
  static const std::int64_t machine_bytes = os::usable_memory();
  limits.memory_bytes = given.memory_bytes.value_or(machine_bytes);
  for (const auto& [name, limit] : {std::pair("tensor_bytes", limits.tensor_bytes),
                                    {"memory_bytes", *limits.memory_bytes},
                                    {"nodes", limits.nodes},
                                    {"loop_trips", limits.loop_trips}}) {
    if (limit < 1) {
      fail<InvalidInput>("limits: {} must be at least 1, not {}", name, limit);
    }
  }
}

const Limits& current_limits() {
  static constexpr Limits kDefaults;
  const Watch* watch = Watch::current();
  return watch != nullptr ? watch->allowance()->limits : kDefaults;
}

void check_tensor_bytes(std::int64_t bytes) {
  if (const std::int64_t limit = current_limits().tensor_bytes; bytes > limit) {
    fail<DeviceError>("out of memory: a tensor needs {} bytes, and the limit tensor_bytes is {}",
                      bytes, limit);
  }
}

void check_room(std::int64_t bytes) {
  const Watch* watch = Watch::current();
  if (watch == nullptr) {
    return;
  }
  const std::int64_t limit = *watch->allowance()->limits.memory_bytes;
  const std::int64_t used = watch->allowance()->used_bytes.load(std::memory_order_relaxed);
  if (bytes > limit - used) {
    fail<DeviceError>(
        "out of memory: {} bytes are needed beside the {} in use, and the limit memory_bytes is {}",
        bytes, used, limit);
  }
}

Charge::Charge(std::int64_t bytes) : bytes_(bytes) {
  if (const Watch* watch = Watch::current()) {
    check_room(bytes);
    allowance_ = watch->allowance();
    allowance_->used_bytes.fetch_add(bytes, std::memory_order_relaxed);
  }
}

Charge::~Charge() {
  if (allowance_ != nullptr) {
    allowance_->used_bytes.fetch_sub(bytes_, std::memory_order_relaxed);
  }
}

std::shared_ptr<void> allocate_charged(std::int64_t bytes) {
  struct Block {
    explicit Block(std::int64_t size) : charge(size), memory(os::allocate(size)) {}

    Charge charge;
    std::shared_ptr<void> memory;
  };
  const auto block = std::make_shared<Block>(bytes);
  return {block, block->memory.get()};
}

}  // namespace lamina
