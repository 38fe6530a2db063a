// Runs on a device, one at a time: their arena, and the queue that their steps record into.
#pragma once

#include "backends/gpu/gpu.h"
#include "runtime/accelerator.h"

namespace lamina::gpu {

class Foreign;

class Execution final : public DeviceContext {
 public:
  explicit Execution(std::shared_ptr<Gpu> gpu) : gpu_(std::move(gpu)) {}

  static Execution& of(const Frame& frame) { return static_cast<Execution&>(*frame.device); }

  void begin(const Plan& plan) override;
  void catch_up() override;
  void end() override;
  void abandon() noexcept override;
  std::optional<double> run_alone(const Step& step, const Frame& frame) override;
  Tensor read(const Binding& binding) override;

  void record(std::span<const Dispatch> dispatches);

  /// Has the run end in an error if a kernel finds an index out of range. That takes a wait.
  void watch_for_faults() { watches_ = true; }

  /// An input that is on the device already takes the place of the buffer `to`.
  void upload(const Frame& frame, Address from, int to, int64_t bytes);

  /// `flatten` fills the buffer `from`. For an output that stays on the device, a new tensor or
  /// the caller's own takes the place of that buffer.
  void download(const Frame& frame, const Dispatch& flatten, int from, Address to,
                const TensorType& type);

 private:
  struct Block {
    std::shared_ptr<Memory> memory;
    int64_t bytes = 0;
  };

  void deliver(const Dispatch& flatten, int from, const Foreign& to);
  std::optional<double> flush(bool waits);

  const std::shared_ptr<Gpu> gpu_;
  std::unique_ptr<Queue> queue_;
  std::vector<Block> blocks_;
  std::shared_ptr<Memory> fault_;

  // The rest is for the run in progress.
  std::optional<Device::Turn> turn_;
  const Plan* plan_ = nullptr;
  /// For each of the plan's buffers.
  std::vector<Memory*> table_;
  bool has_commands_ = false;
  bool has_downloads_ = false;
  bool watches_ = false;
  /// Whether it uses memory of the caller's that came with no stream.
  bool must_finish_ = false;
  /// Whether `fault_` may be other than zero.
  bool is_fault_stale_ = true;
  /// The number of the node at fault, plus one.
  std::uint32_t fault_code_ = 0;
};

}  // namespace lamina::gpu
