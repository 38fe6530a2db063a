#include "backends/gpu/drivers/cuda/script.h"

#include <algorithm>

namespace lamina::gpu::cuda {

Pinned::Pinned(CudaDevice& owner, int64_t bytes) : device(owner) {
  const CudaDevice::Scope scope(device);
  device.check(cu().allocate_pinned(&data, bytes), "allocating pinned host memory");
}

Pinned::~Pinned() {
  if (const CudaDevice::Scope scope(device); scope) {
    cu().free_pinned(data);
  }
}

void Script::add_to_form(std::initializer_list<int64_t> numbers) {
  for (const int64_t number : numbers) {
    form_.insert(form_.end(), {static_cast<int32_t>(number), static_cast<int32_t>(number >> 32)});
  }
}

void Script::add_copy(bool is_upload, const Pinned& host, int64_t offset, const CudaMemory& memory,
                      int64_t bytes) {
  commands_.push_back({.first_address = addresses_.size(),
                       .is_upload = is_upload,
                       .host = static_cast<char*>(host.data) + offset,
                       .bytes = bytes});
  addresses_.push_back(memory.address);
  add_to_form({host.serial, offset, memory.serial, is_upload ? bytes : -bytes});
}

void Script::add_kernel(const CudaProgram& program, std::span<Memory* const> buffers,
                        std::span<const int32_t> parameters, Grid groups) {
  add_to_form({program.serial, groups.x, groups.y});
  commands_.push_back({&program, groups, addresses_.size(), form_.size()});
  form_.insert(form_.end(), parameters.begin(), parameters.end());
  for (const Memory* buffer : buffers) {
    addresses_.push_back(static_cast<const CudaMemory*>(buffer)->address);
  }
}

void Script::clear() {
  commands_.clear();
  addresses_.clear();
  form_.clear();
}

KernelNode Script::kernel_node(const Command& command) {
  const CudaProgram& program = *command.program;
  for (int buffer = 0; buffer < program.buffers; ++buffer) {
    arguments_[buffer] = &addresses_[command.first_address + buffer];
  }
  arguments_[program.buffers] = form_.data() + command.first_parameter;
  return {.entry = program.entry,
          .grid = {unsigned(command.groups.x), unsigned(command.groups.y), 1},
          .block = {unsigned(program.threads), 1, 1},
          .shared_bytes = unsigned(program.shared_bytes),
          .arguments = arguments_.data()};
}

CopyNode Script::copy_node(const Command& command) const {
  const auto bytes = static_cast<std::size_t>(command.bytes);
  const CopyNode::End host{
      .memory_type = kHostMemory, .host = command.host, .pitch = bytes, .height = 1};
  const CopyNode::End device{.memory_type = kDeviceMemory,
                             .device = addresses_[command.first_address],
                             .pitch = bytes,
                             .height = 1};
  return {command.is_upload ? host : device, command.is_upload ? device : host, bytes};
}

void Script::launch(CudaDevice& device, Stream stream) {
  for (const Command& command : commands_) {
    if (command.program != nullptr) {
      const KernelNode node = kernel_node(command);
      device.check(cu().launch(node.entry, node.grid[0], node.grid[1], 1, node.block[0], 1, 1,
                               node.shared_bytes, stream, node.arguments, nullptr),
                   "starting a kernel");
    } else if (const Pointer address = addresses_[command.first_address]; command.is_upload) {
      device.check(cu().upload(address, command.host, command.bytes, stream), "an upload");
    } else {
      device.check(cu().download(command.host, address, command.bytes, stream), "a download");
    }
  }
}

Graph::Graph(CudaDevice& device, Script& script)
    : device_(device), nodes_(script.size()), addresses_(script.addresses_) {
  try {
    device.check(cu().make_draft(&draft_, 0), "making a graph");
    for (std::size_t index = 0; index < nodes_.size(); ++index) {
      const Script::Command& command = script.commands_[index];
      const std::size_t awaited = index > 0 ? 1 : 0;
      const GraphNode* previous = index > 0 ? &nodes_[index - 1] : nullptr;
      if (command.program != nullptr) {
        const KernelNode node = script.kernel_node(command);
        device.check(cu().add_kernel(&nodes_[index], draft_, previous, awaited, &node),
                     "adding a kernel to a graph");
      } else {
        const CopyNode node = script.copy_node(command);
        device.check(
            cu().add_copy(&nodes_[index], draft_, previous, awaited, &node, device.context()),
            "adding a copy to a graph");
      }
    }
    device.check(cu().instantiate(&handle_, draft_, 0), "finishing a graph");
  } catch (...) {
    release();
    throw;
  }
}

Graph::~Graph() {
  release();
}

void Graph::release() noexcept {
  if (const CudaDevice::Scope scope(device_); scope) {
    if (handle_ != nullptr) {
      cu().destroy_graph(handle_);
    }
    if (draft_ != nullptr) {
      cu().destroy_draft(draft_);
    }
  }
}

void Graph::rebind(Script& script) {
  for (std::size_t index = 0; index < nodes_.size(); ++index) {
    const Script::Command& command = script.commands_[index];
    if (command.program == nullptr) {
      continue;
    }
    const auto wanted =
        std::span(script.addresses_).subspan(command.first_address, command.program->buffers);
    const auto bound = addresses_.begin() + command.first_address;
    if (!std::equal(wanted.begin(), wanted.end(), bound)) {
      const KernelNode node = script.kernel_node(command);
      device_.check(cu().change_kernel(handle_, nodes_[index], &node),
                    "changing a graph's buffers");
      std::ranges::copy(wanted, bound);
    }
  }
}

}  // namespace lamina::gpu::cuda
