// The commands of one submission, and the CUDA graph that replays them.
#pragma once

#include <array>

#include "backends/gpu/drivers/cuda/device.h"

namespace lamina::gpu::cuda {

/// Host memory that the device reaches without the processor's help.
struct Pinned {
  Pinned(CudaDevice& owner, int64_t bytes);
  ~Pinned();
  Pinned(const Pinned&) = delete;
  Pinned& operator=(const Pinned&) = delete;

  CudaDevice& device;
  const int64_t serial = next_serial();
  void* data = nullptr;
};

class Script {
 public:
  void add_copy(bool is_upload, const Pinned& host, int64_t offset, const CudaMemory& memory,
                int64_t bytes);
  void add_kernel(const CudaProgram& program, std::span<Memory* const> buffers,
                  std::span<const int32_t> parameters, Grid groups);
  void clear();

  std::size_t size() const { return commands_.size(); }

  /// Equal for two scripts that differ at most in the buffers of their kernels.
  const std::vector<int32_t>& form() const { return form_; }

  /// One command after the other.
  void launch(CudaDevice& device, Stream stream);

 private:
  friend class Graph;

  /// A kernel, or without a program a copy.
  struct Command {
    const CudaProgram* program = nullptr;
    Grid groups;
    std::size_t first_address = 0;
    /// In `form_`.
    std::size_t first_parameter = 0;
    bool is_upload = false;
    void* host = nullptr;
    int64_t bytes = 0;
  };

  /// Valid until the next call.
  KernelNode kernel_node(const Command& command);
  CopyNode copy_node(const Command& command) const;
  void add_to_form(std::initializer_list<int64_t> numbers);

  std::vector<Command> commands_;
  std::vector<Pointer> addresses_;
  std::vector<int32_t> form_;
  std::array<void*, kMostBuffers + 1> arguments_{};
};

/// Replays any script of one form.
class Graph {
 public:
  Graph(CudaDevice& device, Script& script);
  ~Graph();
  Graph(const Graph&) = delete;
  Graph& operator=(const Graph&) = delete;

  /// Points the kernels at the script's buffers. Launches so far keep theirs.
  void rebind(Script& script);

  GraphHandle handle() const { return handle_; }

 private:
  void release() noexcept;

  CudaDevice& device_;
  /// Kept, since its nodes name those of the executable graph.
  GraphDraft draft_ = nullptr;
  GraphHandle handle_ = nullptr;
  std::vector<GraphNode> nodes_;
  std::vector<Pointer> addresses_;
};

}  // namespace lamina::gpu::cuda
