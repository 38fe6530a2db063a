// An OpenGL ES context, which one thread uses at a time. It keeps alive whatever a command uses.
#pragma once

#include <mutex>

#include "backends/gpu/drivers/driver_device.h"
#include "backends/gpu/drivers/gles/context.h"
#include "base/function_ref.h"

namespace lamina::gpu::gles {

/// Of the current context.
DeviceInfo describe_context();

/// The ways in which later commands may use what a kernel has written.
constexpr GLbitfield kAfterKernel =
    GL_SHADER_STORAGE_BARRIER_BIT | GL_BUFFER_UPDATE_BARRIER_BIT | GL_PIXEL_BUFFER_BARRIER_BIT;

class GlesDevice;

enum class Kind : std::uint8_t { buffer, program, query, texture, fence };

struct Name {
  Kind kind = Kind::buffer;
  GLuint number = 0;
  GLsync fence = nullptr;
};

/// Owns an object of the context. Any thread may drop it.
class Object {
 public:
  Object(GlesDevice& device, Name name) : device_(device), name_(name) {}
  ~Object();
  Object(const Object&) = delete;
  Object& operator=(const Object&) = delete;

  GLuint number() const { return name_.number; }
  GLsync fence() const { return name_.fence; }

 private:
  GlesDevice& device_;
  Name name_;
};

class GlesDevice final : public DriverDevice {
 public:
  explicit GlesDevice(std::unique_ptr<Context> context);

  std::unique_ptr<Batch> make_batch() override;
  void finish() noexcept override;
  bool is_borrowed() const override { return context_->is_borrowed(); }
  std::shared_ptr<const Texture> make_texture(int64_t width, int64_t height) override;

  const Context& context() const { return *context_; }
  bool has_timer() const { return has_timer_; }

  /// Runs `work` in a turn, unless that means waiting or failing.
  void if_free(FunctionRef<void()> work) noexcept;

  /// Deletes it now if that is possible without waiting, and otherwise in the next turn.
  void drop(Name name) noexcept;

  // The caller of these has a turn.

  /// Throws if any call since the last check has failed.
  void check(std::string_view doing);
  std::unique_ptr<Object> make_buffer(int64_t bytes, GLenum usage);
  /// The caller owns the program.
  GLuint link(const KernelText& kernel);
  void read_texture(const Texture& from, const DriverMemory& to);
  void write_texture(const DriverMemory& from, const Texture& to);

 private:
  void enter() override;
  void leave() noexcept override;
  std::shared_ptr<Memory> make_memory(int64_t bytes) override;
  std::shared_ptr<Program> compile_text(const KernelText& kernel) override;
  std::shared_ptr<Program> load_binary(const KernelText& kernel, std::string_view binary) override;

  void delete_dropped();
  void bind_texture(const Texture& texture, const DriverMemory& pixels, int64_t pixel_bytes);
  void run_texture_kernel(GLuint& program, const char* body, const Texture& texture);

  const std::unique_ptr<Context> context_;
  bool has_timer_ = false;

  std::recursive_mutex turn_mutex_;
  int turns_ = 0;

  std::mutex dropped_mutex_;
  std::vector<Name> dropped_;

  /// For textures, and made at first use. They last as the context does.
  struct {
    GLuint read_bytes = 0;
    GLuint read_halves = 0;
    GLuint widen_bytes = 0;
    GLuint sampler = 0;
    /// Texels on their way into a texture of floats.
    GLuint halves = 0;
    int64_t halves_bytes = 0;
  } helpers_;
};

class GlesMemory final : public DriverMemory {
 public:
  GlesMemory(const std::shared_ptr<GlesDevice>& device, int64_t size)
      : DriverMemory(device, size), buffer_(device->make_buffer(size, GL_DYNAMIC_COPY)) {}

  static GLuint buffer_of(const Memory& memory) {
    return static_cast<const GlesMemory&>(memory).buffer_->number();
  }

 private:
  std::unique_ptr<Object> buffer_;
};

class GlesProgram final : public DriverProgram {
 public:
  /// It takes over a program that is linked.
  GlesProgram(const std::shared_ptr<GlesDevice>& device, const KernelText& kernel, GLuint linked);

  /// The binary's format in four bytes, and then the binary.
  std::string binary() const override;

  const Object program;
  /// The compiler removes parameters that are not read, and setting them is then an error.
  const bool reads_parameters;
};

}  // namespace lamina::gpu::gles
