#include <algorithm>
#include <cstring>

#include "backends/gpu/drivers/cuda/script.h"
#include "backends/gpu/drivers/staging.h"

namespace lamina::gpu::cuda {
namespace {

/// Enough for the segments of a model with some branches, or for a few sizes of input.
constexpr std::size_t kMostReplays = 16;

class CudaBatch final : public Batch {
 public:
  explicit CudaBatch(CudaDevice& device) : device_(device) {}

  ~CudaBatch() override {
    if (const CudaDevice::Scope scope(device_); scope) {
      if (is_submitted_) {
        cu().wait_for_event(end_);
      }
      for (Event event : {start_, stop_, end_}) {
        if (event != nullptr) {
          cu().destroy_event(event);
        }
      }
    }
  }

  void upload(const void* from, DriverMemory& to, int64_t bytes) override {
    std::memcpy(stage(true, to, bytes), from, bytes);
  }

  void download(const DriverMemory& from, void* to, int64_t bytes) override {
    deliveries_.push_back({stage(false, from, bytes), to, bytes});
  }

  void dispatch(const DriverProgram& program, std::span<Memory* const> buffers,
                std::span<const int32_t> parameters, Grid groups) override {
    held_.push_back(program.shared_from_this());
    for (const Memory* buffer : buffers) {
      hold(static_cast<const CudaMemory&>(*buffer));
    }
    script_.add_kernel(static_cast<const CudaProgram&>(program), buffers, parameters, groups);
  }

  void start_timer() override { is_timed_ = true; }

  void submit() override {
    const CudaDevice::Scope scope(device_);
    Graph* graph = find_graph();
    if (graph != nullptr) {
      graph->rebind(script_);
    }
    device_.submit(streams_, [&](Stream stream) {
      if (is_timed_ && graph != nullptr) {
        device_.check(cu().upload_graph(graph->handle(), stream), "uploading a graph");
      }
      if (is_timed_) {
        record(start_, 0, stream);
      }
      if (graph != nullptr) {
        device_.check(cu().launch_graph(graph->handle(), stream), "starting a graph");
      } else {
        script_.launch(device_, stream);
      }
      if (is_timed_) {
        record(stop_, 0, stream);
      }
      record(end_, kUntimedEvent, stream);
      is_submitted_ = true;
    });
  }

  bool is_done() override {
    const CudaDevice::Scope scope(device_);
    const Status status = cu().query_event(end_);
    is_submitted_ = status != kSuccess;
    return status != kNotReady;
  }

  std::optional<double> finish() override {
    const CudaDevice::Scope scope(device_);
    if (is_submitted_) {
      device_.check(cu().wait_for_event(end_), "running a submission");
    }
    is_submitted_ = false;
    for (const auto& [from, to, bytes] : deliveries_) {
      std::memcpy(to, from, bytes);
    }
    std::optional<double> milliseconds;
    if (float timed = 0; is_timed_ && cu().time_between(&timed, start_, stop_) == kSuccess) {
      milliseconds = timed;
    }
    is_timed_ = false;
    script_.clear();
    streams_.clear();
    deliveries_.clear();
    held_.clear();
    staging_.reset();
    return milliseconds;
  }

 private:
  struct Delivery {
    const void* from;
    void* to;
    int64_t bytes;
  };

  struct Replay {
    std::vector<int32_t> form;
    std::unique_ptr<Graph> graph;
  };

  void hold(const CudaMemory& memory) {
    held_.push_back(memory.shared_from_this());
    if (memory.stream && std::ranges::count(streams_, *memory.stream) == 0) {
      streams_.push_back(*memory.stream);
    }
  }

  void* stage(bool is_upload, const DriverMemory& memory, int64_t bytes) {
    const auto [chunk, offset] =
        staging_.take(bytes, [&](int64_t size) { return std::make_shared<Pinned>(device_, size); });
    hold(static_cast<const CudaMemory&>(memory));
    script_.add_copy(is_upload, *chunk, offset, static_cast<const CudaMemory&>(memory), bytes);
    return static_cast<char*>(chunk->data) + offset;
  }

  void record(Event& event, unsigned flags, Stream stream) {
    if (event == nullptr) {
      device_.check(cu().make_event(&event, flags), "making an event");
    }
    device_.check(cu().record_event(event, stream), "recording an event");
  }

  /// Making a graph costs several launches, and a decoder's sizes never come again. So a form gets
  /// one at its second use; or at once if it is timed, lest the time be that of launching.
  Graph* find_graph() {
    if (script_.size() < 2) {
      return nullptr;
    }
    auto found = std::ranges::find(replays_, script_.form(), &Replay::form);
    const bool is_new = found == replays_.end();
    if (is_new) {
      if (replays_.size() == kMostReplays) {
        replays_.erase(replays_.begin());
      }
      found = replays_.insert(replays_.end(), {script_.form()});
    }
    std::rotate(found, std::next(found), replays_.end());
    Replay& replay = replays_.back();
    if (replay.graph == nullptr && (!is_new || is_timed_)) {
      replay.graph = std::make_unique<Graph>(device_, script_);
    }
    return replay.graph.get();
  }

  CudaDevice& device_;
  Staging<Pinned> staging_;
  Script script_;
  /// The one used last comes last.
  std::vector<Replay> replays_;
  /// Those of the caller's buffers.
  std::vector<Stream> streams_;
  std::vector<Delivery> deliveries_;
  std::vector<std::shared_ptr<const Resource>> held_;
  Event start_ = nullptr;
  Event stop_ = nullptr;
  Event end_ = nullptr;
  bool is_timed_ = false;
  bool is_submitted_ = false;
};

}  // namespace

std::unique_ptr<Batch> CudaDevice::make_batch() {
  return std::make_unique<CudaBatch>(*this);
}

}  // namespace lamina::gpu::cuda
