// A session's use of a device, outside of its runs.
#pragma once

#include <cstring>
#include <filesystem>
#include <mutex>

#include "backends/gpu/call.h"
#include "backends/gpu/program_cache.h"

namespace lamina::gpu {

struct Settings {
  /// The driver's, as text that lives as long as the program.
  std::string_view name;
  DType real_type = DType::float32;
  std::filesystem::path cache_folder;
  bool tunes = false;
  /// Has the device count as having no more than `Limits` does by default.
  bool has_least_limits = false;
  /// The name of a tile to use wherever a kernel has it.
  std::string forced_tile;
  std::function<void(std::string_view)> warn;
  /// Whether tensor cores may round the float32 factors of a product to TF32.
  bool allows_tf32 = false;
};

/// A compiled call.
struct Dispatch {
  /// Stands for the word in which kernels report an index that is out of range.
  static constexpr int kFaultBuffer = -2;

  std::shared_ptr<Program> program;
  /// For each slot, the number of a buffer.
  std::vector<int> buffers;
  std::vector<int32_t> parameters;
  Grid groups;
};

/// Any number of threads may use it at once.
class Gpu : public std::enable_shared_from_this<Gpu> {
 public:
  /// More would not leave room in 32 bits for the sums that kernels make of indices.
  static constexpr int64_t kMostElements = int64_t{1} << 30;

  Gpu(std::shared_ptr<Device> opened, Settings given);

  /// The size of a buffer for that many bytes. Throws `DeviceError` past the device's limit.
  int64_t buffer_bytes(int64_t bytes, std::string_view name) const;

  Dispatch compile(Call call);

  std::shared_ptr<Memory> allocate(int64_t bytes);
  std::shared_ptr<Memory> upload(const void* from, int64_t bytes, std::string_view name);
  void download(const Memory& from, void* to, int64_t bytes);

  /// For a tensor that outlives its run. Allocating is slow, so dropped ones are used again.
  std::shared_ptr<Memory> lend(int64_t bytes);

  /// Submits what `record` gives the queue, and waits for it if asked. Gives the milliseconds that
  /// it then took, by the device's timer if it has one.
  double perform(FunctionRef<void(Queue&)> record, bool waits);

  /// Records a dispatch whose buffers' numbers are places in `table`.
  static void record(Queue& queue, const Dispatch& dispatch, std::span<Memory* const> table,
                     Memory* fault = nullptr);

  const std::shared_ptr<Device> device;
  const Settings settings;
  const Limits limits;
  const std::shared_ptr<ProgramCache> programs;

 private:
  /// Taken after a turn on the device.
  std::mutex queue_mutex_;
  std::unique_ptr<Queue> queue_;

  std::mutex spare_mutex_;
  /// With their sizes, the latest last.
  std::vector<std::pair<int64_t, std::shared_ptr<Memory>>> spares_;
};

/// The elements of a caller's tensor on a device.
class Resident final : public Remote {
 public:
  Resident(std::shared_ptr<Gpu> owner, int64_t bytes)
      : gpu(std::move(owner)), memory(gpu->lend(bytes)) {}

  Place place() const override { return Place::device; }
  void read(void* to, std::size_t bytes) const override {
    if (mirrored) {
      std::memcpy(to, mirrored.data(), bytes);
    } else {
      gpu->download(*memory, to, static_cast<int64_t>(bytes));
    }
  }

  /// Null if the tensor is elsewhere.
  static const Resident* of(const Tensor& tensor) {
    return dynamic_cast<const Resident*>(Remote::of(tensor).get());
  }

  const std::shared_ptr<Gpu> gpu;
  const std::shared_ptr<Memory> memory;
  /// The same elements on the host, if they came from there.
  Tensor mirrored;
};

}  // namespace lamina::gpu
