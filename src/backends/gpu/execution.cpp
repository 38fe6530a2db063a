#include "backends/gpu/execution.h"

#include "backends/gpu/foreign.h"
#include "base/elements.h"
#include "base/error.h"
#include "base/strided.h"

namespace lamina::gpu {

void Execution::begin(const Plan& plan) {
  turn_.emplace(*gpu_->device);
  plan_ = &plan;
  if (queue_ == nullptr) {
    fault_ = gpu_->allocate(gpu_->buffer_bytes(sizeof(fault_code_), {}));
    queue_ = gpu_->device->make_queue();
  }
  blocks_.resize(std::max(blocks_.size(), plan.device_blocks.size()));
  for (size_t index = 0; index < plan.device_blocks.size(); ++index) {
    if (const int64_t bytes = plan.device_blocks[index]; blocks_[index].bytes < bytes) {
      blocks_[index] = {};
      blocks_[index] = {gpu_->allocate(bytes), bytes};
    }
  }
  table_.assign(plan.buffers.size(), nullptr);
  for (size_t index = 0; index < table_.size(); ++index) {
    const Buffer& buffer = plan.buffers[index];
    if (buffer.block >= 0) {
      table_[index] = blocks_[buffer.block].memory.get();
    } else if (buffer.side == Side::device) {
      table_[index] = static_cast<Memory*>(const_cast<void*>(buffer.elements.get()));
    }
  }
}

void Execution::record(std::span<const Dispatch> dispatches) {
  has_commands_ = true;
  if (watches_ && std::exchange(is_fault_stale_, false)) {
    fault_code_ = 0;
    queue_->upload(&fault_code_, *fault_, sizeof(fault_code_));
  }
  for (const Dispatch& dispatch : dispatches) {
    Gpu::record(*queue_, dispatch, table_, fault_.get());
  }
}

void Execution::upload(const Frame& frame, Address from, int to, int64_t bytes) {
  if (frame.buffers[from.buffer] == nullptr) {
    const Tensor& input = frame.residence.inputs[plan_->buffers[from.buffer].position];
    const Foreign* foreign = Foreign::of(input);
    must_finish_ = must_finish_ || (foreign != nullptr && !foreign->stream);
    if (foreign == nullptr) {
      table_[to] = Resident::of(input)->memory.get();
    } else if (foreign->is_readable_in_place(*gpu_)) {
      table_[to] = foreign->memory.get();
    } else {
      has_commands_ = true;
      foreign->copy_to(*gpu_, *queue_, *table_[to]);
    }
    return;
  }
  has_commands_ = true;
  queue_->upload(frame.at<void>(from), *table_[to], bytes);
}

void Execution::download(const Frame& frame, const Dispatch& flatten, int from, Address to,
                         const TensorType& type) {
  const bool stays = frame.buffers[to.buffer] == nullptr;
  if (const Foreign* home =
          stays ? Foreign::of(frame.residence.outputs[plan_->buffers[to.buffer].position])
                : nullptr) {
    deliver(flatten, from, *home);
    return;
  }
  if (stays) {
    auto resident = std::make_shared<Resident>(gpu_, plan_->buffers[from].bytes);
    table_[from] = resident->memory.get();
    frame.residence.outputs[plan_->buffers[to.buffer].position] =
        Remote::tensor(type.dtype, type.shape, std::move(resident));
  }
  record({&flatten, 1});
  if (!stays) {
    has_downloads_ = true;
    queue_->download(*table_[from], frame.at<void>(to),
                     element_count(type.shape) * static_cast<int64_t>(size_of(type.dtype)));
  }
}

void Execution::deliver(const Dispatch& flatten, int from, const Foreign& to) {
  must_finish_ = must_finish_ || !to.stream;
  if (to.is_writable_in_place()) {
    table_[from] = to.memory.get();
  }
  record({&flatten, 1});
  if (!to.is_writable_in_place()) {
    to.copy_from(*gpu_, *queue_, *table_[from]);
  }
}

std::optional<double> Execution::flush(bool waits) {
  const bool reads_fault = std::exchange(watches_, false);
  if (reads_fault) {
    queue_->download(*fault_, &fault_code_, sizeof(fault_code_));
  }
  if (std::exchange(has_commands_, false) || reads_fault) {
    queue_->submit();
  }
  const bool must_wait = std::exchange(has_downloads_, false) || reads_fault || waits;
  const std::optional<double> milliseconds = must_wait ? queue_->wait() : std::nullopt;
  if (reads_fault && fault_code_ != 0) {
    const Node& node = plan_->graph->nodes.at(fault_code_ - 1);
    fail<InvalidInput>("{}: an index in \"{}\" is outside the tensor that it addresses",
                       node.label(), plan_->graph->name(node.inputs[1]));
  }
  return milliseconds;
}

void Execution::catch_up() {
  if (has_downloads_) {
    flush(true);
  }
}

void Execution::end() {
  flush(std::exchange(must_finish_, false));
  turn_.reset();
}

void Execution::abandon() noexcept {
  if (turn_ && queue_ != nullptr) {
    queue_->abandon();
  }
  has_commands_ = has_downloads_ = watches_ = must_finish_ = false;
  is_fault_stale_ = true;
  turn_.reset();
}

std::optional<double> Execution::run_alone(const Step& step, const Frame& frame) {
  queue_->start_timer();
  has_commands_ = true;
  step.run(frame);
  return flush(true);
}

Tensor Execution::read(const Binding& binding) {
  const auto& [dtype, shape] = binding.type;
  const auto& [address, strides] = binding.placement;
  const Buffer& buffer = plan_->buffers[address.buffer];
  Tensor stored(buffer.stored, shape);
  if (stored.size() == 0) {
    return {dtype, shape};
  }
  const Tensor whole(DType::uint8, {buffer.bytes});
  gpu_->download(*table_[address.buffer], whole.data(), buffer.bytes);
  copy_strided(shape, size_of(buffer.stored), whole.data<std::uint8_t>() + address.offset, strides,
               stored.data(), dense_strides(shape));
  if (buffer.stored == dtype) {
    return stored;
  }
  Tensor widened(dtype, shape);
  store(to_doubles(stored), widened);
  return widened;
}

}  // namespace lamina::gpu
