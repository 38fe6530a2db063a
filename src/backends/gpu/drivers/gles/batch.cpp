#include <cstring>

#include "backends/gpu/drivers/gles/device.h"
#include "backends/gpu/drivers/staging.h"

namespace lamina::gpu::gles {
namespace {

/// The context records in order and for all batches, so this keeps only what comes back.
class GlesBatch final : public Batch {
 public:
  explicit GlesBatch(GlesDevice& device) : device_(device) {}

  ~GlesBatch() override {
    // Deleting a query does not end it.
    if (is_timing_ && device_.may_release()) {
      device_.if_free([] { gl().glEndQuery(GL_TIME_ELAPSED_EXT); });
    }
  }

  void upload(const void* from, DriverMemory& to, int64_t bytes) override {
    const Device::Turn turn(device_);
    gl().glBindBuffer(GL_COPY_WRITE_BUFFER, GlesMemory::buffer_of(to));
    gl().glBufferSubData(GL_COPY_WRITE_BUFFER, 0, bytes, from);
    device_.check("an upload");
  }

  void download(const DriverMemory& from, void* to, int64_t bytes) override {
    const Device::Turn turn(device_);
    // Mapping the buffer itself would have to wait now, or see what later commands write.
    const auto piece = staging_.take(
        bytes, [&](int64_t size) { return device_.make_buffer(size, GL_STREAM_READ); });
    gl().glBindBuffer(GL_COPY_READ_BUFFER, GlesMemory::buffer_of(from));
    gl().glBindBuffer(GL_COPY_WRITE_BUFFER, piece.chunk->number());
    gl().glCopyBufferSubData(GL_COPY_READ_BUFFER, GL_COPY_WRITE_BUFFER, 0, piece.offset, bytes);
    device_.check("a download");
    deliveries_.push_back({piece, to, bytes});
  }

  void dispatch(const DriverProgram& program, std::span<Memory* const> buffers,
                std::span<const int32_t> parameters, Grid groups) override {
    const Device::Turn turn(device_);
    const auto& kernel = static_cast<const GlesProgram&>(program);
    gl().glUseProgram(kernel.program.number());
    for (GLuint index = 0; index < buffers.size(); ++index) {
      gl().glBindBufferBase(GL_SHADER_STORAGE_BUFFER, index,
                            GlesMemory::buffer_of(*buffers[index]));
    }
    if (kernel.reads_parameters) {
      gl().glUniform4iv(0, parameters.size() / 4, parameters.data());
    }
    gl().glDispatchCompute(groups.x, groups.y, 1);
    gl().glMemoryBarrier(kAfterKernel);
    device_.check("starting a kernel");
  }

  void read_texture(const Texture& from, DriverMemory& to) override {
    const Device::Turn turn(device_);
    device_.read_texture(from, to);
  }

  void write_texture(const DriverMemory& from, const Texture& to) override {
    const Device::Turn turn(device_);
    device_.write_texture(from, to);
  }

  void start_timer() override {
    const Device::Turn turn(device_);
    if (!device_.has_timer()) {
      return;
    }
    // A context runs one timer at a time, which may be the caller's.
    GLint running = 0;
    gl().glGetQueryiv(GL_TIME_ELAPSED_EXT, GL_CURRENT_QUERY, &running);
    if (running == 0) {
      GLuint number = 0;
      gl().glGenQueries(1, &number);
      timer_.emplace(device_, Name{Kind::query, number});
      // Reading the flag clears it.
      integer(GL_GPU_DISJOINT_EXT);
      gl().glBeginQuery(GL_TIME_ELAPSED_EXT, number);
      is_timing_ = true;
    }
  }

  void submit() override {
    const Device::Turn turn(device_);
    if (is_timing_) {
      gl().glEndQuery(GL_TIME_ELAPSED_EXT);
      is_timing_ = false;
    }
    end_.emplace(device_, Name{Kind::fence, 0, gl().glFenceSync(GL_SYNC_GPU_COMMANDS_COMPLETE, 0)});
    gl().glFlush();
    device_.check("a submission");
  }

  bool is_done() override {
    const Device::Turn turn(device_);
    return gl().glClientWaitSync(end_->fence(), 0, 0) != GL_TIMEOUT_EXPIRED;
  }

  std::optional<double> finish() override {
    const Device::Turn turn(device_);
    constexpr GLuint64 kSecond = 1'000'000'000;
    for (bool is_running = true; is_running;) {
      is_running = gl().glClientWaitSync(end_->fence(), 0, kSecond) == GL_TIMEOUT_EXPIRED;
      device_.check("running a submission");
    }
    for (const Delivery& delivery : deliveries_) {
      deliver(delivery);
    }
    std::optional<double> milliseconds;
    if (timer_) {
      GLuint64 nanoseconds = 0;
      gl().glGetQueryObjectui64vEXT(timer_->number(), GL_QUERY_RESULT, &nanoseconds);
      if (integer(GL_GPU_DISJOINT_EXT) == 0) {
        milliseconds = double(nanoseconds) * 1e-6;
      }
    }
    timer_.reset();
    end_.reset();
    deliveries_.clear();
    staging_.reset();
    return milliseconds;
  }

 private:
  struct Delivery {
    Staging<Object>::Piece from;
    void* to;
    int64_t bytes;
  };

  void deliver(const Delivery& delivery) {
    gl().glBindBuffer(GL_COPY_READ_BUFFER, delivery.from.chunk->number());
    const void* mapped = gl().glMapBufferRange(GL_COPY_READ_BUFFER, delivery.from.offset,
                                               delivery.bytes, GL_MAP_READ_BIT);
    if (mapped == nullptr) {
      device_.check("a download");
      device_.run_out_of_memory("cannot map a buffer");
    }
    std::memcpy(delivery.to, mapped, delivery.bytes);
    if (!gl().glUnmapBuffer(GL_COPY_READ_BUFFER)) {
      device_.lose("the content of its memory is gone");
    }
  }

  GlesDevice& device_;
  Staging<Object> staging_;
  std::vector<Delivery> deliveries_;
  std::optional<Object> timer_;
  std::optional<Object> end_;
  bool is_timing_ = false;
};

}  // namespace

std::unique_ptr<Batch> GlesDevice::make_batch() {
  return std::make_unique<GlesBatch>(*this);
}

}  // namespace lamina::gpu::gles
