#include <EGL/egl.h>
#include <EGL/eglext.h>
#include <GLES3/gl31.h>
#include <lamina/lamina.h>

namespace {

GLuint make_texture(uint8_t level) {
  const std::vector<uint8_t> pixels(1280 * 720 * 4, level);
  GLuint texture = 0;
  glGenTextures(1, &texture);
  glBindTexture(GL_TEXTURE_2D, texture);
  glTexStorage2D(GL_TEXTURE_2D, 1, GL_RGBA8, 1280, 720);
  glTexSubImage2D(GL_TEXTURE_2D, 0, 0, 0, 1280, 720, GL_RGBA, GL_UNSIGNED_BYTE, pixels.data());
  return texture;
}

}  // namespace

int main() {
  EGLDisplay display = eglGetPlatformDisplay(EGL_PLATFORM_SURFACELESS_MESA, nullptr, nullptr);
  const EGLint version[] = {EGL_CONTEXT_MAJOR_VERSION, 3, EGL_CONTEXT_MINOR_VERSION, 1, EGL_NONE};
  eglInitialize(display, nullptr, nullptr);
  eglMakeCurrent(display, EGL_NO_SURFACE, EGL_NO_SURFACE,
                 eglCreateContext(display, EGL_NO_CONFIG_KHR, EGL_NO_CONTEXT, version));
  const GLuint camera = make_texture(100);
  const GLuint screen = make_texture(0);
  lamina::Image rgba;
  rgba.format = "rgba";
  lamina::Options options;
  options.images = {{"x", rgba}, {"y", rgba}};
#include "example_1.h"
  GLuint framebuffer = 0;
  glGenFramebuffers(1, &framebuffer);
  glBindFramebuffer(GL_FRAMEBUFFER, framebuffer);
  glFramebufferTexture2D(GL_FRAMEBUFFER, GL_COLOR_ATTACHMENT0, GL_TEXTURE_2D, screen, 0);
  uint8_t pixel[4] = {};
  glReadPixels(640, 360, 1, 1, GL_RGBA, GL_UNSIGNED_BYTE, pixel);
  return pixel[0] == 100 ? 0 : 1;
}
