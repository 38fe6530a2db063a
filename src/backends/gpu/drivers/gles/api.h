// The functions of EGL and OpenGL ES 3.1 that the driver calls.
#pragma once

#define EGL_NO_X11
#include <EGL/egl.h>
#include <EGL/eglext.h>
#include <GLES3/gl31.h>
// After the header whose types it uses.
#include <GLES2/gl2ext.h>

#include <string>
#include <string_view>

namespace lamina::gpu::gles {

// clang-format off
#define LAMINA_EGL_FUNCTIONS(X) \
  X(eglBindAPI) X(eglChooseConfig) X(eglCreateContext) X(eglCreatePbufferSurface) \
  X(eglDestroyContext) X(eglDestroySurface) X(eglGetCurrentContext) X(eglGetCurrentDisplay) \
  X(eglGetCurrentSurface) X(eglGetDisplay) X(eglGetError) X(eglGetProcAddress) X(eglInitialize) \
  X(eglMakeCurrent) X(eglQueryAPI) X(eglQueryContext) X(eglQueryString)

#define LAMINA_GL_FUNCTIONS(X) \
  X(glActiveTexture) X(glAttachShader) X(glBeginQuery) X(glBindBuffer) X(glBindBufferBase) \
  X(glBindBufferRange) X(glBindSampler) X(glBindTexture) X(glBufferData) X(glBufferSubData) \
  X(glClientWaitSync) X(glCompileShader) X(glCopyBufferSubData) X(glCreateProgram) \
  X(glCreateShader) X(glDeleteBuffers) X(glDeleteProgram) X(glDeleteQueries) X(glDeleteSamplers) \
  X(glDeleteShader) X(glDeleteSync) X(glDeleteTextures) X(glDetachShader) X(glDispatchCompute) \
  X(glEndQuery) X(glFenceSync) X(glFinish) X(glFlush) X(glGenBuffers) X(glGenQueries) \
  X(glGenSamplers) X(glGenTextures) X(glGetError) X(glGetInteger64i_v) X(glGetInteger64v) \
  X(glGetIntegeri_v) X(glGetIntegerv) X(glGetProgramBinary) X(glGetProgramInfoLog) \
  X(glGetProgramiv) X(glGetQueryiv) X(glGetShaderInfoLog) X(glGetShaderSource) X(glGetShaderiv) \
  X(glGetString) X(glGetTexLevelParameteriv) X(glGetTexParameteriv) X(glIsShader) X(glIsTexture) \
  X(glLinkProgram) X(glMapBufferRange) X(glMemoryBarrier) X(glPixelStorei) X(glProgramBinary) \
  X(glProgramParameteri) X(glSamplerParameteri) X(glShaderSource) X(glTexParameteri) \
  X(glTexStorage2D) X(glTexSubImage2D) X(glUniform4iv) X(glUnmapBuffer) X(glUseProgram)
// clang-format on

struct Api {
// NOLINTNEXTLINE(bugprone-macro-parentheses): it declares the name
#define LAMINA_DECLARE(name) decltype(&::name) name = nullptr;
  LAMINA_EGL_FUNCTIONS(LAMINA_DECLARE)
  LAMINA_GL_FUNCTIONS(LAMINA_DECLARE)
#undef LAMINA_DECLARE

  // These may be called only where their extension is listed.
  PFNEGLQUERYDEVICESEXTPROC eglQueryDevicesEXT = nullptr;
  PFNEGLGETPLATFORMDISPLAYEXTPROC eglGetPlatformDisplayEXT = nullptr;
  PFNGLGETQUERYOBJECTUI64VEXTPROC glGetQueryObjectui64vEXT = nullptr;
};

/// Opens the library at the first call. The functions serve any context.
const Api& gl();

/// Whether a list with spaces between its names, which may be null, has this one.
bool has_extension(const char* list, std::string_view name);

// Of the current context.
GLint integer(GLenum name);
GLint integer(GLenum name, GLuint index);
std::string text_of(GLenum name);

/// Clears all error flags and gives the gravest.
GLenum take_error();

}  // namespace lamina::gpu::gles
