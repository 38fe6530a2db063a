// From a camera's texture, through a model, to a texture for the screen, all in the program's own
// OpenGL ES context. No pixel passes through host memory on the way.
//
//   cmake -S examples/camera -B build/camera -DCMAKE_BUILD_TYPE=Release
//   cmake --build build/camera
//   build/camera/camera_to_screen examples/upscale/upscale.onnx f16
//
// It needs no display, so it paints the frames itself, and reads the screen back to compare it with
// what the cpu backend makes of them.

#include <EGL/egl.h>
#include <EGL/eglext.h>
#include <GLES3/gl31.h>
#include <lamina/lamina.h>

#include <algorithm>
#include <cmath>
#include <cstdint>
#include <iostream>
#include <stdexcept>
#include <vector>

namespace {

constexpr int kWidth = 160;
constexpr int kHeight = 90;

using Pixels = std::vector<std::uint8_t>;

/// An application has its context already.
void make_context_current() {
  EGLDisplay display = eglGetPlatformDisplay(EGL_PLATFORM_SURFACELESS_MESA, nullptr, nullptr);
  const EGLint version[] = {EGL_CONTEXT_MAJOR_VERSION, 3, EGL_CONTEXT_MINOR_VERSION, 1, EGL_NONE};
  if (!eglInitialize(display, nullptr, nullptr) ||
      !eglMakeCurrent(display, EGL_NO_SURFACE, EGL_NO_SURFACE,
                      eglCreateContext(display, EGL_NO_CONFIG_KHR, EGL_NO_CONTEXT, version)) ||
      eglGetCurrentContext() == EGL_NO_CONTEXT) {
    throw std::runtime_error("there is no OpenGL ES 3.1 without a display here");
  }
}

GLuint make_texture(int width, int height) {
  GLuint texture = 0;
  glGenTextures(1, &texture);
  glBindTexture(GL_TEXTURE_2D, texture);
  glTexStorage2D(GL_TEXTURE_2D, 1, GL_RGBA8, width, height);
  return texture;
}

/// Coloured rings that drift from frame to frame.
Pixels paint(int frame) {
  Pixels pixels;
  for (int y = 0; y < kHeight; ++y) {
    for (int x = 0; x < kWidth; ++x) {
      const double distance = std::hypot(x - 30 * frame, y - 20);
      for (const double period : {3.0, 5.0, 8.0}) {
        pixels.push_back(static_cast<std::uint8_t>(127.5 + 127.5 * std::sin(distance / period)));
      }
      pixels.push_back(255);
    }
  }
  return pixels;
}

void run(const char* model, const char* precision) {
  make_context_current();
  const GLuint screen = make_texture(2 * kWidth, 2 * kHeight);
  const GLuint camera = make_texture(kWidth, kHeight);
  GLuint framebuffer = 0;
  glGenFramebuffers(1, &framebuffer);
  glBindFramebuffer(GL_FRAMEBUFFER, framebuffer);
  glFramebufferTexture2D(GL_FRAMEBUFFER, GL_COLOR_ATTACHMENT0, GL_TEXTURE_2D, screen, 0);

  // The model works on values from 0 to 1, with the top row first.
  lamina::Image pixels;
  pixels.format = "rgba";
  pixels.scale = {1 / 255.F};
  pixels.flip = true;
  lamina::Options options;
  options.images = {{"image", pixels}, {"enlarged", pixels}};
  const lamina::Session cpu(model, options);

  options.backend = "gles";
  options.precision = precision;
  options.borrow_gl_context = true;
  const lamina::Shape shape = {1, kHeight, kWidth, 4};
  lamina::Runner runner = lamina::Session(model, options).prepare({{"image", shape}});
  const lamina::Feeds feeds = {{"image", lamina::TensorView::texture(camera, kWidth, kHeight)}};
  const lamina::Named<lamina::TensorView> out = {
      {"enlarged", lamina::TensorView::texture(screen, 2 * kWidth, 2 * kHeight)}};

  for (int frame = 1; frame <= 3; ++frame) {
    // The camera's texture and the framebuffer are still bound: a run leaves all state as it was.
    Pixels taken = paint(frame);
    glTexSubImage2D(GL_TEXTURE_2D, 0, 0, 0, kWidth, kHeight, GL_RGBA, GL_UNSIGNED_BYTE,
                    taken.data());

    runner.run(feeds, out);

    Pixels shown(4 * taken.size());
    glReadPixels(0, 0, 2 * kWidth, 2 * kHeight, GL_RGBA, GL_UNSIGNED_BYTE, shown.data());
    const lamina::Tensor wanted = cpu.run({{"image", lamina::TensorView(taken.data(), shape)}})[0];
    int worst = 0;
    for (std::size_t index = 0; index < shown.size(); ++index) {
      worst = std::max(worst, std::abs(shown[index] - wanted.data<std::uint8_t>()[index]));
    }
    std::cout << "frame " << frame << ": the screen is within " << worst
              << " levels of the CPU's\n";
    if (worst > 2) {
      throw std::runtime_error("that is more than rounding explains");
    }
  }
}

}  // namespace

int main(int argc, char** argv) {
  if (argc != 3) {
    std::cerr << "usage: camera_to_screen upscale.onnx f32|f16\n";
    return 2;
  }
  try {
    run(argv[1], argv[2]);
  } catch (const std::exception& error) {
    std::cerr << error.what() << '\n';
    return 1;
  }
}
