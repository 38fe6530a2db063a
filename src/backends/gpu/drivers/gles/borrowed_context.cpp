#include <array>
#include <random>
#include <vector>

#include "backends/gpu/drivers/gles/context.h"
#include "base/error.h"

namespace lamina::gpu::gles {
namespace {

struct BufferTarget {
  GLenum target;
  GLenum binding;
};

constexpr std::array<BufferTarget, 4> kBufferTargets = {{
    {GL_SHADER_STORAGE_BUFFER, GL_SHADER_STORAGE_BUFFER_BINDING},
    {GL_COPY_READ_BUFFER, GL_COPY_READ_BUFFER_BINDING},
    {GL_COPY_WRITE_BUFFER, GL_COPY_WRITE_BUFFER_BINDING},
    {GL_PIXEL_UNPACK_BUFFER, GL_PIXEL_UNPACK_BUFFER_BINDING},
}};

constexpr std::array<GLenum, 4> kUnpackSettings = {GL_UNPACK_ALIGNMENT, GL_UNPACK_ROW_LENGTH,
                                                   GL_UNPACK_SKIP_ROWS, GL_UNPACK_SKIP_PIXELS};

/// All that the driver changes. Of the texture units, it uses only the first.
class SavedState {
 public:
  SavedState() : ranges_(storage_bindings()) {}

  void save() {
    error_ = take_error();
    program_ = integer(GL_CURRENT_PROGRAM);
    for (GLuint index = 0; index < ranges_.size(); ++index) {
      Range& range = ranges_[index];
      range = {integer(GL_SHADER_STORAGE_BUFFER_BINDING, index)};
      if (range.buffer != 0) {
        gl().glGetInteger64i_v(GL_SHADER_STORAGE_BUFFER_START, index, &range.start);
        gl().glGetInteger64i_v(GL_SHADER_STORAGE_BUFFER_SIZE, index, &range.size);
      }
    }
    for (std::size_t index = 0; index < buffers_.size(); ++index) {
      buffers_[index] = integer(kBufferTargets[index].binding);
    }
    for (std::size_t index = 0; index < unpacking_.size(); ++index) {
      unpacking_[index] = integer(kUnpackSettings[index]);
    }
    unit_ = integer(GL_ACTIVE_TEXTURE);
    gl().glActiveTexture(GL_TEXTURE0);
    texture_ = integer(GL_TEXTURE_BINDING_2D);
    sampler_ = integer(GL_SAMPLER_BINDING);
  }

  void restore() const {
    gl().glUseProgram(program_);
    for (GLuint index = 0; index < ranges_.size(); ++index) {
      if (const Range& range = ranges_[index]; range.size == 0) {
        gl().glBindBufferBase(GL_SHADER_STORAGE_BUFFER, index, range.buffer);
      } else {
        gl().glBindBufferRange(GL_SHADER_STORAGE_BUFFER, index, range.buffer, range.start,
                               range.size);
      }
    }
    // After the indexed bindings, which also set the general one.
    for (std::size_t index = 0; index < buffers_.size(); ++index) {
      gl().glBindBuffer(kBufferTargets[index].target, buffers_[index]);
    }
    for (std::size_t index = 0; index < unpacking_.size(); ++index) {
      gl().glPixelStorei(kUnpackSettings[index], unpacking_[index]);
    }
    gl().glActiveTexture(GL_TEXTURE0);
    gl().glBindTexture(GL_TEXTURE_2D, texture_);
    gl().glBindSampler(0, sampler_);
    gl().glActiveTexture(unit_);
    take_error();
    raise_again();
  }

 private:
  struct Range {
    GLint buffer = 0;
    GLint64 start = 0;
    /// 0 for a whole buffer.
    GLint64 size = 0;
  };

  /// Reading the caller's error has cleared it. A call that fails, and so does nothing, sets it.
  void raise_again() const {
    if (error_ == GL_INVALID_ENUM) {
      gl().glActiveTexture(GL_NONE);
    } else if (error_ == GL_INVALID_VALUE) {
      gl().glPixelStorei(GL_UNPACK_ROW_LENGTH, -1);
    } else if (error_ == GL_INVALID_OPERATION) {
      gl().glBindSampler(0, ~GLuint{0});
    }
  }

  GLenum error_ = GL_NO_ERROR;
  GLint program_ = 0;
  std::vector<Range> ranges_;
  std::array<GLint, kBufferTargets.size()> buffers_{};
  std::array<GLint, kUnpackSettings.size()> unpacking_{};
  GLint unit_ = 0;
  GLint texture_ = 0;
  GLint sampler_ = 0;
};

class BorrowedContext final : public Context {
 public:
  BorrowedContext() {
    std::random_device random;
    mark_text_ = fmt::format("// Lamina {:08x}{:08x}", random(), random());
    const char* text = mark_text_.c_str();
    mark_ = gl().glCreateShader(GL_COMPUTE_SHADER);
    gl().glShaderSource(mark_, 1, &text, nullptr);
  }

  bool is_borrowed() const override { return true; }
  bool is_current() const override { return gl().eglGetCurrentContext() == context_; }
  bool is_within_reach() const override { return is_current() && has_mark(); }

  bool is_gone() const override {
    if (is_current()) {
      return !has_mark();
    }
    EGLint type = 0;
    return !gl().eglQueryContext(display_, context_, EGL_CONTEXT_CLIENT_TYPE, &type) &&
           gl().eglGetError() != EGL_SUCCESS;
  }

  void enter() override {
    if (!is_within_reach()) {
      throw DeviceError(
          "the borrowed GL context is not current on this thread: make it current, or make a new "
          "session in the one that is");
    }
    state_.save();
  }

  void leave() noexcept override { state_.restore(); }

 private:
  bool has_mark() const {
    std::array<char, 32> text{};
    if (gl().glIsShader(mark_)) {
      gl().glGetShaderSource(mark_, text.size(), nullptr, text.data());
    }
    return mark_text_ == text.data();
  }

  EGLDisplay display_ = gl().eglGetCurrentDisplay();
  EGLContext context_ = gl().eglGetCurrentContext();
  /// A new context may get the address of a destroyed one, and our names would then be those of the
  /// caller's objects. A shader with a random text tells them apart. It lasts as the context does.
  GLuint mark_ = 0;
  std::string mark_text_;
  SavedState state_;
};

}  // namespace

std::unique_ptr<Context> make_borrowed_context() {
  if (gl().eglGetCurrentContext() == EGL_NO_CONTEXT) {
    throw DeviceError("there is no GL context to borrow: no EGL context is current on this thread");
  }
  check_version();
  return std::make_unique<BorrowedContext>();
}

}  // namespace lamina::gpu::gles
