#include "backends/gpu/drivers/gles/device.h"

#include "base/error.h"

namespace lamina::gpu::gles {

Object::~Object() {
  device_.drop(name_);
}

GlesDevice::GlesDevice(std::unique_ptr<Context> context) : context_(std::move(context)) {
  // Not a turn: no other thread knows the device yet, and the caller holds the drivers' mutex.
  context_->enter();
  const std::shared_ptr<void> leaver(nullptr, [this](void*) { context_->leave(); });
  check_version();
  info_ = describe_context();
  has_timer_ = has_extension(text_of(GL_EXTENSIONS).c_str(), "GL_EXT_disjoint_timer_query");
  check("asking for the limits");
}

void GlesDevice::enter() {
  check_usable();
  std::unique_lock lock(turn_mutex_);
  if (turns_ == 0) {
    try {
      context_->enter();
    } catch (const DeviceError&) {
      if (context_->is_gone()) {
        lose("its GL context was destroyed or reset");
      }
      throw;
    }
  } else if (!context_->is_current()) {
    throw DeviceError("the GL context is not current on this thread: another took its place");
  }
  ++turns_;
  lock.release();
  delete_dropped();
}

void GlesDevice::leave() noexcept {
  // The context and the mutex of a turn that spans a fork are the parent's.
  if (is_inherited()) {
    return;
  }
  if (--turns_ == 0) {
    delete_dropped();
    context_->leave();
  }
  turn_mutex_.unlock();
}

void GlesDevice::if_free(FunctionRef<void()> work) noexcept {
  if (is_lost() || !context_->is_within_reach()) {
    return;
  }
  if (const std::unique_lock lock(turn_mutex_, std::try_to_lock); lock) {
    try {
      const Turn turn(*this);
      work();
    } catch (const DeviceError&) {
      // The next turn meets the same failure, and can report it.
      return;
    }
  }
}

void GlesDevice::finish() noexcept {
  if_free([] { gl().glFinish(); });
}

void GlesDevice::drop(Name name) noexcept {
  if (!may_release()) {
    return;
  }
  {
    const std::lock_guard lock(dropped_mutex_);
    dropped_.push_back(name);
  }
  if_free([] {});
}

void GlesDevice::delete_dropped() {
  const std::lock_guard lock(dropped_mutex_);
  for (const Name& name : dropped_) {
    switch (name.kind) {
      case Kind::buffer:
        gl().glDeleteBuffers(1, &name.number);
        break;
      case Kind::program:
        gl().glDeleteProgram(name.number);
        break;
      case Kind::query:
        gl().glDeleteQueries(1, &name.number);
        break;
      case Kind::texture:
        gl().glDeleteTextures(1, &name.number);
        break;
      case Kind::fence:
        gl().glDeleteSync(name.fence);
        break;
    }
  }
  dropped_.clear();
}

void GlesDevice::check(std::string_view doing) {
  const GLenum error = take_error();
  if (error == GL_NO_ERROR) {
    return;
  }
  const std::string cause = fmt::format("GL error {:#x} in {}", error, doing);
  if (error == GL_CONTEXT_LOST_KHR) {
    lose(cause);
  }
  if (error == GL_OUT_OF_MEMORY) {
    run_out_of_memory(cause);
  }
  fail<DeviceError>("{} on {}", cause, info_.name);
}

std::unique_ptr<Object> GlesDevice::make_buffer(int64_t bytes, GLenum usage) {
  GLuint number = 0;
  gl().glGenBuffers(1, &number);
  auto buffer = std::make_unique<Object>(*this, Name{Kind::buffer, number});
  gl().glBindBuffer(GL_COPY_WRITE_BUFFER, number);
  gl().glBufferData(GL_COPY_WRITE_BUFFER, bytes, nullptr, usage);
  check(fmt::format("allocating {} bytes", bytes));
  return buffer;
}

std::shared_ptr<Memory> GlesDevice::make_memory(int64_t bytes) {
  return std::make_shared<GlesMemory>(shared<GlesDevice>(), bytes);
}

}  // namespace lamina::gpu::gles
