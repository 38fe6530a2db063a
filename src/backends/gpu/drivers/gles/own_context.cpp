#include <array>
#include <atomic>

#include "backends/gpu/drivers/gles/context.h"
#include "backends/gpu/drivers/process.h"
#include "base/error.h"

namespace lamina::gpu::gles {
namespace {

class OwnContext final : public Context {
 public:
  explicit OwnContext(EGLDisplay display) : display_(display) {
    const char* extensions = gl().eglQueryString(display, EGL_EXTENSIONS);
    const bool needs_surface = !has_extension(extensions, "EGL_KHR_surfaceless_context");
    const std::array<EGLint, 5> wanted = {EGL_RENDERABLE_TYPE, EGL_OPENGL_ES3_BIT, EGL_SURFACE_TYPE,
                                          needs_surface ? EGL_PBUFFER_BIT : 0, EGL_NONE};
    EGLConfig config = EGL_NO_CONFIG_KHR;
    EGLint count = 0;
    if (needs_surface || !has_extension(extensions, "EGL_KHR_no_config_context")) {
      if (!gl().eglChooseConfig(display, wanted.data(), &config, 1, &count) || count == 0) {
        throw DeviceError("the EGL display has no configuration for OpenGL ES 3");
      }
    }
    create(config, has_extension(extensions, "EGL_EXT_create_context_robustness"));
    if (needs_surface) {
      const std::array<EGLint, 5> size = {EGL_WIDTH, 1, EGL_HEIGHT, 1, EGL_NONE};
      surface_ = gl().eglCreatePbufferSurface(display, config, size.data());
    }
  }

  ~OwnContext() override {
    // The handles of a terminated display may be another's by now.
    if (generation_ == process_generation() && !is_exiting() && !is_terminated_) {
      gl().eglDestroyContext(display_, context_);
      if (surface_ != EGL_NO_SURFACE) {
        gl().eglDestroySurface(display_, surface_);
      }
    }
  }

  bool is_borrowed() const override { return false; }
  bool is_current() const override { return gl().eglGetCurrentContext() == context_; }
  bool is_within_reach() const override { return true; }
  bool is_gone() const override { return is_reset_ || is_terminated_; }

  void enter() override {
    before_.api = gl().eglQueryAPI();
    // OpenGL and OpenGL ES share the thread's one current context.
    gl().eglBindAPI(EGL_OPENGL_ES_API);
    before_.context = gl().eglGetCurrentContext();
    before_.display = gl().eglGetCurrentDisplay();
    before_.draw = gl().eglGetCurrentSurface(EGL_DRAW);
    before_.read = gl().eglGetCurrentSurface(EGL_READ);
    if (!gl().eglMakeCurrent(display_, surface_, surface_, context_)) {
      const EGLint error = gl().eglGetError();
      leave();
      if (error == EGL_BAD_ACCESS) {
        throw DeviceError("cannot make an EGL context current on a thread that has a GLX one");
      }
      is_reset_ = error == EGL_CONTEXT_LOST;
      is_terminated_ =
          error == EGL_BAD_CONTEXT || error == EGL_NOT_INITIALIZED || error == EGL_BAD_DISPLAY;
      fail<DeviceError>("cannot make the EGL context current: error {:#x}", error);
    }
  }

  void leave() noexcept override {
    if (before_.context == EGL_NO_CONTEXT ||
        !gl().eglMakeCurrent(before_.display, before_.draw, before_.read, before_.context)) {
      gl().eglMakeCurrent(display_, EGL_NO_SURFACE, EGL_NO_SURFACE, EGL_NO_CONTEXT);
    }
    gl().eglBindAPI(before_.api);
  }

 private:
  void create(EGLConfig config, bool can_report_resets) {
    const EGLenum api = gl().eglQueryAPI();
    gl().eglBindAPI(EGL_OPENGL_ES_API);
    // It gives the latest version that is compatible with 3.0.
    std::array<EGLint, 5> request = {EGL_CONTEXT_CLIENT_VERSION, 3,
                                     EGL_CONTEXT_OPENGL_RESET_NOTIFICATION_STRATEGY_EXT,
                                     EGL_LOSE_CONTEXT_ON_RESET_EXT, EGL_NONE};
    if (can_report_resets) {
      context_ = gl().eglCreateContext(display_, config, EGL_NO_CONTEXT, request.data());
    }
    if (context_ == EGL_NO_CONTEXT) {
      request[2] = EGL_NONE;
      context_ = gl().eglCreateContext(display_, config, EGL_NO_CONTEXT, request.data());
    }
    const EGLint error = gl().eglGetError();
    gl().eglBindAPI(api);
    if (context_ == EGL_NO_CONTEXT) {
      fail<DeviceError>("cannot make a context for OpenGL ES 3: EGL error {:#x}", error);
    }
  }

  const int generation_ = process_generation();
  EGLDisplay display_;
  EGLContext context_ = EGL_NO_CONTEXT;
  EGLSurface surface_ = EGL_NO_SURFACE;
  std::atomic<bool> is_reset_ = false;
  /// By the host program, which has the same display.
  std::atomic<bool> is_terminated_ = false;
  struct {
    EGLenum api;
    EGLDisplay display;
    EGLContext context;
    EGLSurface draw;
    EGLSurface read;
  } before_{};
};

}  // namespace

std::unique_ptr<Context> make_own_context(EGLDisplay display) {
  return std::make_unique<OwnContext>(display);
}

}  // namespace lamina::gpu::gles
