// The driver's calls for streams, events, launches and copies.
#include <bit>
#include <chrono>
#include <cstring>

#include "cuda_emulator/state.h"

struct lamina::gpu::cuda::OpaqueEvent {
  using Time = std::chrono::steady_clock::time_point;

  void reach() const {
    if (line != nullptr) {
      line->run_until(count);
    }
  }

  bool is_timed = false;
  /// Where it was last recorded.
  std::shared_ptr<emulator::Line> line;
  std::size_t count = 0;
  std::shared_ptr<Time> time;
};

namespace emulator {
namespace {

/// Null, CU_STREAM_LEGACY and CU_STREAM_PER_THREAD are all the context's default stream.
OpaqueStream& stream_for(Stream stream) {
  return reinterpret_cast<std::uintptr_t>(stream) <= 2 ? current_context()->default_stream
                                                       : *stream;
}

void drain(Line& line) {
  line.run_until(line.finished + line.waiting.size());
}

}  // namespace

void Line::run_until(std::size_t count) {
  while (finished < count) {
    const Work work = std::move(waiting.front());
    waiting.pop_front();
    work();
    ++finished;
  }
}

Work kernel_work(const KernelNode& node) {
  const bool is_valid = node.entry->context == current_context() && node.grid[0] > 0 &&
                        node.grid[1] > 0 && node.grid[1] <= 65535 && node.grid[2] == 1 &&
                        node.block[0] <= 1024 && node.block[1] * node.block[2] == 1 &&
                        node.shared_bytes <= node.entry->most_shared_bytes;
  if (!is_valid) {
    return {};
  }
  Launch launch{
      node.entry->describe, {node.grid[0], node.grid[1], 1}, node.block[0], node.shared_bytes};
  static Machine idle;
  const KernelInterface kernel = launch.describe(&idle);
  for (int index = 0; index < kernel.argument_count; ++index) {
    launch.arguments.emplace_back(static_cast<char*>(node.arguments[index]),
                                  kernel.argument_bytes[index]);
  }
  return [launch] { run_grid(launch); };
}

/// A real driver takes pageable memory too, and then blocks.
Work copy_work(bool is_upload, void* host, Pointer device, std::size_t bytes) {
  const Allocation* near = driver().find(reinterpret_cast<Pointer>(host), bytes);
  const Allocation* far = driver().find(device, bytes);
  if (near == nullptr || near->device != kPinned || far == nullptr || far->device == kPinned) {
    return {};
  }
  void* there = std::bit_cast<void*>(device);
  return [=] { std::memcpy(is_upload ? there : host, is_upload ? host : there, bytes); };
}

Status enqueue(Stream stream, Work work) {
  if (!work || stream_for(stream).context != current_context()) {
    return work ? kInvalidHandle : kInvalidValue;
  }
  stream_for(stream).line->waiting.push_back(std::move(work));
  return kSuccess;
}

Status cuLaunchKernel(Entry entry, unsigned grid_x, unsigned grid_y, unsigned grid_z,
                      unsigned block_x, unsigned block_y, unsigned block_z, unsigned shared_bytes,
                      Stream stream, void** arguments, void** /*extra*/) {
  const KernelNode node{
      entry, {grid_x, grid_y, grid_z}, {block_x, block_y, block_z}, shared_bytes, arguments};
  return in_context([&] { return enqueue(stream, kernel_work(node)); });
}

Status cuMemcpyHtoDAsync_v2(Pointer to, const void* from, std::size_t bytes, Stream stream) {
  return in_context(
      [&] { return enqueue(stream, copy_work(true, const_cast<void*>(from), to, bytes)); });
}

Status cuMemcpyDtoHAsync_v2(void* to, Pointer from, std::size_t bytes, Stream stream) {
  return in_context([&] { return enqueue(stream, copy_work(false, to, from, bytes)); });
}

Status cuStreamCreate(Stream* stream, unsigned flags) {
  return in_context([&] {
    if (flags != kNonBlockingStream) {
      return kInvalidValue;
    }
    *stream = make_handle(OpaqueStream{current_context()});
    current_context()->lines.push_back((*stream)->line);
    return kSuccess;
  });
}

Status cuStreamDestroy_v2(Stream stream) {
  return destroy_handle(stream);
}

Status cuStreamSynchronize(Stream stream) {
  return in_context([&] {
    drain(*stream_for(stream).line);
    return kSuccess;
  });
}

Status cuCtxSynchronize() {
  return in_context([&] {
    for (const std::shared_ptr<Line>& line : current_context()->lines) {
      drain(*line);
    }
    return kSuccess;
  });
}

Status cuStreamWaitEvent(Stream stream, Event event, unsigned /*flags*/) {
  return in_context([&] { return enqueue(stream, [awaited = *event] { awaited.reach(); }); });
}

Status cuStreamIsCapturing(Stream /*stream*/, int* state) {
  *state = 0;
  return kSuccess;
}

Status cuEventCreate(Event* event, unsigned flags) {
  return in_context([&] {
    *event = make_handle(OpaqueEvent{flags != kUntimedEvent});
    return kSuccess;
  });
}

Status cuEventDestroy_v2(Event event) {
  return destroy_handle(event);
}

Status cuEventRecord(Event event, Stream stream) {
  return in_context([&] {
    event->time = std::make_shared<OpaqueEvent::Time>();
    const Status status =
        enqueue(stream, [time = event->time] { *time = std::chrono::steady_clock::now(); });
    event->line = stream_for(stream).line;
    event->count = event->line->finished + event->line->waiting.size();
    return status;
  });
}

Status cuEventQuery(Event event) {
  return in_context([&] {
    return event->line == nullptr || event->line->finished >= event->count ? kSuccess : kNotReady;
  });
}

Status cuEventSynchronize(Event event) {
  return in_context([&] {
    event->reach();
    return kSuccess;
  });
}

Status cuEventElapsedTime(float* milliseconds, Event start, Event end) {
  if (!start->is_timed || !end->is_timed || start->line == nullptr || end->line == nullptr) {
    return kInvalidHandle;
  }
  if (cuEventQuery(start) != kSuccess || cuEventQuery(end) != kSuccess) {
    return kNotReady;
  }
  *milliseconds = std::chrono::duration<float, std::milli>(*end->time - *start->time).count();
  return kSuccess;
}

}  // namespace emulator
