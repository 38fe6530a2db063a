// A host program's own use of OpenGL ES.
#pragma once

#include "backends/gpu/driver_fixture.h"
#include "backends/gpu/drivers/gles/api.h"

/// Any function of EGL or OpenGL ES, without linking to either.
#define LAMINA_GL(name) \
  reinterpret_cast<decltype(&::name)>(gpu::gles::gl().eglGetProcAddress(#name))

namespace lamina::test {

/// It is current from the start.
class HostContext {
 public:
  explicit HostContext(EGLenum api = EGL_OPENGL_ES_API, EGLint version = 3)
      : display(gpu::gles::gl().eglGetPlatformDisplayEXT(EGL_PLATFORM_SURFACELESS_MESA, nullptr,
                                                         nullptr)) {
    LAMINA_GL(eglInitialize)(display, nullptr, nullptr);
    LAMINA_GL(eglBindAPI)(api);
    const std::vector<EGLint> request = {EGL_CONTEXT_MAJOR_VERSION, version, EGL_NONE};
    context = LAMINA_GL(eglCreateContext)(display, nullptr, nullptr, request.data());
    EXPECT_NE(context, nullptr);
    make_current();
  }

  ~HostContext() {
    release();
    LAMINA_GL(eglDestroyContext)(display, context);
    LAMINA_GL(eglBindAPI)(EGL_OPENGL_ES_API);
  }

  HostContext(const HostContext&) = delete;
  HostContext& operator=(const HostContext&) = delete;

  void make_current() const { LAMINA_GL(eglMakeCurrent)(display, nullptr, nullptr, context); }
  void release() const { LAMINA_GL(eglMakeCurrent)(display, nullptr, nullptr, nullptr); }

  /// It stays bound. Its filter asks for mipmaps, which it lacks.
  static Texture make_texture(DType dtype, bool is_mutable, const void* texels) {
    Texture texture{0, 13, 5, dtype};
    const GLenum format = dtype == DType::uint8 ? GL_RGBA8 : GL_RGBA16F;
    const GLenum type = dtype == DType::uint8 ? GL_UNSIGNED_BYTE : GL_HALF_FLOAT;
    LAMINA_GL(glGenTextures)(1, &texture.name);
    LAMINA_GL(glBindTexture)(GL_TEXTURE_2D, texture.name);
    if (is_mutable) {
      LAMINA_GL(glTexImage2D)(GL_TEXTURE_2D, 0, format, 13, 5, 0, GL_RGBA, type, texels);
    } else {
      LAMINA_GL(glTexStorage2D)(GL_TEXTURE_2D, 2, format, 13, 5);
      LAMINA_GL(glTexSubImage2D)(GL_TEXTURE_2D, 0, 0, 0, 13, 5, GL_RGBA, type, texels);
    }
    return texture;
  }

  static constexpr int kTexels = 13 * 5;

  EGLDisplay display;
  EGLContext context;
};

}  // namespace lamina::test
