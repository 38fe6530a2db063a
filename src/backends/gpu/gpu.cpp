#include "backends/gpu/gpu.h"

#include <algorithm>
#include <array>
#include <chrono>

#include "backends/gpu/assembly.h"
#include "base/error.h"

namespace lamina::gpu {
namespace {

/// A quad of the widest elements.
constexpr int64_t kBufferGrain = 32;

/// Enough for the state of a decoder with some dozens of layers.
constexpr size_t kMostSpares = 128;
constexpr int64_t kMostSpareBytes = 256 << 20;

/// No kernel has more: a convolution's three, its operands, and those of a normalisation.
constexpr size_t kMostSlots = 32;

Limits limits_of(const Device& device, const Settings& settings) {
  return settings.has_least_limits ? Limits() : device.info().limits;
}

}  // namespace

Gpu::Gpu(std::shared_ptr<Device> opened, Settings given)
    : device(std::move(opened)),
      settings(std::move(given)),
      limits(limits_of(*device, settings)),
      programs(ProgramCache::of(device, settings.cache_folder)) {}

int64_t Gpu::buffer_bytes(int64_t bytes, std::string_view name) const {
  bytes = round_up(std::max<int64_t>(bytes, 1), kBufferGrain);
  if (bytes > limits.buffer_bytes) {
    fail<DeviceError>("\"{}\" needs {} bytes, past the limit of {} for one buffer on {}{}", name,
                      bytes, limits.buffer_bytes, device->info().name,
                      settings.real_type == DType::float32 ? "; the precision f16 needs half" : "");
  }
  return bytes;
}

Dispatch Gpu::compile(Call call) {
  call.close_walk();
  const Assembly assembly(call, device->info().dialect);
  // Lines of equal length leave fewer surplus groups than there are lines.
  const int64_t lines = divide_up(call.groups, limits.groups);
  const int64_t line = divide_up(call.groups, lines);
  if (lines * line * call.threads > std::numeric_limits<int32_t>::max()) {
    fail<DeviceError>("it needs {} threads, past the limit of the GPU's 32-bit indices",
                      call.groups * call.threads);
  }
  if (call.threads > limits.threads || call.shared_quads * 16 > limits.shared_bytes ||
      std::ssize(assembly.slots()) > limits.buffers) {
    fail<DeviceError>(
        "the kernel {} is past the limits of {}: {} threads, {} bytes shared, {} buffers",
        call.kernel, device->info().name, limits.threads, limits.shared_bytes, limits.buffers);
  }
  Dispatch dispatch{.parameters = assembly.parameters(),
                    .groups = {static_cast<int>(line), static_cast<int>(lines)}};
  for (const Slot& slot : assembly.slots()) {
    dispatch.buffers.push_back(slot.buffer);
  }
  const Device::Turn turn(*device);
  dispatch.program = programs->find(assembly.key(), [&] { return assembly.text(); });
  return dispatch;
}

std::shared_ptr<Memory> Gpu::allocate(int64_t bytes) {
  const Device::Turn turn(*device);
  return device->allocate(bytes);
}

std::shared_ptr<Memory> Gpu::upload(const void* from, int64_t bytes, std::string_view name) {
  std::shared_ptr<Memory> memory = allocate(buffer_bytes(bytes, name));
  if (bytes > 0) {
    perform([&](Queue& queue) { queue.upload(from, *memory, bytes); }, false);
  }
  return memory;
}

void Gpu::download(const Memory& from, void* to, int64_t bytes) {
  perform([&](Queue& queue) { queue.download(from, to, bytes); }, true);
}

std::shared_ptr<Memory> Gpu::lend(int64_t bytes) {
  // A size that creeps up from run to run, as a decoder's cache does, still finds its spares.
  const int64_t grain = std::max<int64_t>(std::bit_floor(static_cast<uint64_t>(bytes)) / 8, 256);
  bytes = std::min(round_up(bytes, grain), limits.buffer_bytes / kBufferGrain * kBufferGrain);
  std::shared_ptr<Memory> memory;
  {
    const std::lock_guard lock(spare_mutex_);
    const auto spare = std::ranges::find(spares_, bytes, &decltype(spares_)::value_type::first);
    if (spare != spares_.end()) {
      memory = std::move(spare->second);
      spares_.erase(spare);
    }
  }
  memory = memory != nullptr ? memory : allocate(bytes);
  return {memory.get(), [self = shared_from_this(), memory, bytes](Memory* /*lent*/) {
            decltype(spares_) dropped;  // They are freed once the lock is.
            const std::lock_guard lock(self->spare_mutex_);
            auto& spares = self->spares_;
            spares.emplace_back(bytes, memory);
            int64_t total = 0;
            auto kept = spares.end();
            while (kept != spares.begin() && spares.end() - kept < kMostSpares &&
                   (total += std::prev(kept)->first) <= kMostSpareBytes) {
              --kept;
            }
            dropped.assign(spares.begin(), kept);
            spares.erase(spares.begin(), kept);
          }};
}

double Gpu::perform(FunctionRef<void(Queue&)> record_commands, bool waits) {
  const Device::Turn turn(*device);
  const std::lock_guard lock(queue_mutex_);
  if (queue_ == nullptr) {
    queue_ = device->make_queue();
  }
  try {
    const auto start = std::chrono::steady_clock::now();
    if (waits) {
      queue_->start_timer();
    }
    record_commands(*queue_);
    queue_->submit();
    const std::optional<double> timed = waits ? queue_->wait() : 0;
    const std::chrono::duration<double, std::milli> passed =
        std::chrono::steady_clock::now() - start;
    return timed.value_or(passed.count());
  } catch (...) {
    queue_->abandon();
    throw;
  }
}

void Gpu::record(Queue& queue, const Dispatch& dispatch, std::span<Memory* const> table,
                 Memory* fault) {
  std::array<Memory*, kMostSlots> buffers{};
  for (size_t slot = 0; slot < dispatch.buffers.size(); ++slot) {
    const int buffer = dispatch.buffers[slot];
    buffers.at(slot) = buffer == Dispatch::kFaultBuffer ? fault : table[buffer];
  }
  queue.dispatch(*dispatch.program, std::span(buffers).first(dispatch.buffers.size()),
                 dispatch.parameters, dispatch.groups);
}

}  // namespace lamina::gpu
