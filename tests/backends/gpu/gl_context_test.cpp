#include <thread>

#include "backends/gpu/gl_host.h"
#include "backends/gpu/program_cache.h"

namespace lamina::test {
namespace {

using gpu::Device;
using gpu::gles::integer;

std::vector<GLint64> gl_state() {
  std::vector<GLint64> state;
  for (const GLenum name :
       {GL_CURRENT_PROGRAM, GL_SHADER_STORAGE_BUFFER_BINDING, GL_COPY_READ_BUFFER_BINDING,
        GL_COPY_WRITE_BUFFER_BINDING, GL_PIXEL_PACK_BUFFER_BINDING, GL_PIXEL_UNPACK_BUFFER_BINDING,
        GL_UNIFORM_BUFFER_BINDING, GL_UNPACK_ALIGNMENT, GL_UNPACK_ROW_LENGTH, GL_UNPACK_SKIP_ROWS,
        GL_UNPACK_SKIP_PIXELS, GL_PACK_ALIGNMENT, GL_ACTIVE_TEXTURE, GL_FRAMEBUFFER_BINDING}) {
    state.push_back(integer(name));
  }
  const GLint unit = integer(GL_ACTIVE_TEXTURE);
  for (GLuint index = 0; index < 4; ++index) {
    for (const GLenum name : {GL_SHADER_STORAGE_BUFFER_BINDING, GL_SHADER_STORAGE_BUFFER_START,
                              GL_SHADER_STORAGE_BUFFER_SIZE, GL_IMAGE_BINDING_NAME}) {
      LAMINA_GL(glGetInteger64i_v)(name, index, &state.emplace_back());
    }
    LAMINA_GL(glActiveTexture)(GL_TEXTURE0 + index);
    state.push_back(integer(GL_TEXTURE_BINDING_2D));
    state.push_back(integer(GL_SAMPLER_BINDING));
  }
  LAMINA_GL(glActiveTexture)(unit);
  return state;
}

/// Moves all that `gl_state` reads away from its default.
void disturb_gl_state(const Texture& immutable) {
  const char* text = "#version 310 es\nlayout(local_size_x = 1) in; void main() {}";
  LAMINA_GL(glUseProgram)(LAMINA_GL(glCreateShaderProgramv)(GL_COMPUTE_SHADER, 1, &text));
  GLuint buffer = 0;
  for (const GLenum target : {GL_SHADER_STORAGE_BUFFER, GL_COPY_READ_BUFFER, GL_COPY_WRITE_BUFFER,
                              GL_PIXEL_PACK_BUFFER, GL_PIXEL_UNPACK_BUFFER}) {
    LAMINA_GL(glGenBuffers)(1, &buffer);
    LAMINA_GL(glBindBuffer)(target, buffer);
    LAMINA_GL(glBufferData)(target, 1024, nullptr, GL_STATIC_DRAW);
  }
  LAMINA_GL(glBindBufferRange)(GL_SHADER_STORAGE_BUFFER, 0, buffer, 256, 64);
  LAMINA_GL(glBindBufferBase)(GL_SHADER_STORAGE_BUFFER, 1, buffer - 1);
  LAMINA_GL(glBindBuffer)(GL_SHADER_STORAGE_BUFFER, buffer - 2);
  for (const GLenum name : {GL_UNPACK_ALIGNMENT, GL_UNPACK_ROW_LENGTH, GL_UNPACK_SKIP_ROWS,
                            GL_UNPACK_SKIP_PIXELS, GL_PACK_ALIGNMENT}) {
    LAMINA_GL(glPixelStorei)(name, 8);
  }
  GLuint sampler = 0;
  LAMINA_GL(glGenSamplers)(1, &sampler);
  LAMINA_GL(glBindSampler)(0, sampler);
  LAMINA_GL(glBindImageTexture)(0, immutable.name, 0, GL_FALSE, 0, GL_READ_ONLY, GL_RGBA8);
  LAMINA_GL(glActiveTexture)(GL_TEXTURE2);
}

TEST(GlContext, ABorrowedOneIsLeftAsItWas) {
  const HostContext host;
  const Words texels = ramp(HostContext::kTexels * 2);
  const Texture halves = HostContext::make_texture(DType::float16, true, texels.data());
  const Texture bytes = HostContext::make_texture(DType::uint8, false, texels.data());
  disturb_gl_state(bytes);
  const auto before = gl_state();
  ASSERT_EQ(LAMINA_GL(glGetError)(), GL_NO_ERROR);
  {
    const auto device = gpu::borrow_gl_context();
    const Device::Turn turn(*device);
    const Adder adder(device);
    EXPECT_TRUE(adder.works());
    const auto memory = adder.upload(ramp(256, 9));
    const auto copy = device->allocate(1024);
    adder.queue->write_texture(*memory, halves);
    adder.queue->write_texture(*memory, bytes);
    adder.queue->read_texture(bytes, *copy);
    EXPECT_EQ(adder.fetch(*copy, HostContext::kTexels), ramp(HostContext::kTexels, 9));
    EXPECT_THROW(adder.queue->read_texture({9999, 1, 1}, *copy), InvalidInput);
    device->make_texture(4, 4);
  }
  EXPECT_EQ(gl_state(), before);
  EXPECT_EQ(LAMINA_GL(glGetError)(), GL_NO_ERROR);
}

TEST(GlContext, TheCallersErrorStaysTheCallers) {
  const HostContext host;
  const auto expect_kept = [](GLenum error) {
    EXPECT_TRUE(Adder(gpu::borrow_gl_context()).works());
    EXPECT_EQ(LAMINA_GL(glGetError)(), error);
    EXPECT_EQ(LAMINA_GL(glGetError)(), GL_NO_ERROR);
  };
  LAMINA_GL(glEnable)(GL_RGBA);
  expect_kept(GL_INVALID_ENUM);
  LAMINA_GL(glLineWidth)(-1);
  expect_kept(GL_INVALID_VALUE);
  LAMINA_GL(glDispatchCompute)(1, 1, 1);
  expect_kept(GL_INVALID_OPERATION);
}

TEST(GlContext, OnlyASuitableOneIsBorrowed) {
  EXPECT_THAT(gpu::borrow_gl_context, fails_with("no EGL context is current"));
  for (const EGLenum api : {EGL_OPENGL_API, EGL_OPENGL_ES_API}) {
    const HostContext host(api, 1);
    EXPECT_THAT(gpu::borrow_gl_context, fails_with("must be of OpenGL ES 3.1"));
  }
}

TEST(GlContext, ABorrowedOneMustBeCurrent) {
  const HostContext host;
  const auto device = gpu::borrow_gl_context();
  EXPECT_EQ(gpu::borrow_gl_context(), device);
  const auto expect_refusal = [&] {
    EXPECT_THAT([&] { Device::Turn{*device}; }, fails_with("not current on this thread"));
  };
  std::thread(expect_refusal).join();
  {
    const HostContext other;
    expect_refusal();
    EXPECT_NE(gpu::borrow_gl_context(), device);
  }
  expect_refusal();
  host.make_current();
  EXPECT_TRUE(Adder(device).works());
}

TEST(GlContext, NothingIsDeletedInAnotherDevicesContext) {
  const HostContext host;
  const auto outer = gpu::borrow_gl_context();
  auto texture = outer->make_texture(4, 4);
  const GLuint name = texture->name;
  {
    const Device::Turn outer_turn(*outer);
    const Device::Turn inner_turn(*gpu::open_device("gles", 0));
    texture.reset();
    EXPECT_THAT([&] { outer->allocate(32); }, fails_with("not current on this thread"));
  }
  EXPECT_FALSE(LAMINA_GL(glIsTexture)(name));
}

TEST(GlContext, WhatIsDroppedElsewhereGoesAtTheNextTurn) {
  const HostContext host;
  auto texture = gpu::borrow_gl_context()->make_texture(4, 4);
  const GLuint name = texture->name;
  std::thread([&] { texture.reset(); }).join();
  EXPECT_TRUE(LAMINA_GL(glIsTexture)(name));
  const auto device = gpu::borrow_gl_context();
  const Device::Turn turn(*device);
  EXPECT_FALSE(LAMINA_GL(glIsTexture)(name));
}

TEST(GlContext, ANewOneIsNotTakenForOneThatWasDestroyed) {
  std::optional<HostContext> host(std::in_place);
  const auto device = gpu::borrow_gl_context();
  auto stale = device->make_texture(4, 4);
  host.emplace();
  const Texture texture = HostContext::make_texture(DType::uint8, true, nullptr);
  ASSERT_EQ(texture.name, stale->name);
  stale.reset();
  EXPECT_TRUE(LAMINA_GL(glIsTexture)(texture.name));
  EXPECT_THAT([&] { device->allocate(32); }, fails_with("destroyed"));
  EXPECT_TRUE(Adder(gpu::borrow_gl_context()).works());
}

TEST(GlContext, ABorrowedOneKeepsNoProgramsAfterItsSessions) {
  const HostContext host;
  const std::weak_ptr cache = gpu::ProgramCache::of(gpu::borrow_gl_context(), {});
  EXPECT_TRUE(cache.expired());
}

TEST(GlContext, OurOwnGivesTheThreadBackAsItWas) {
  const auto device = gpu::open_device("gles", 0);
  EXPECT_TRUE(Adder(device).works());
  EXPECT_EQ(LAMINA_GL(eglGetCurrentContext)(), nullptr);
  for (const EGLenum api : {EGL_OPENGL_API, EGL_OPENGL_ES_API}) {
    const HostContext host(api);
    EXPECT_TRUE(Adder(device).works());
    EXPECT_EQ(LAMINA_GL(eglGetCurrentContext)(), host.context);
    EXPECT_EQ(LAMINA_GL(eglQueryAPI)(), api);
  }
}

TEST(GlContext, OurOwnIsLostWithItsDisplay) {
  // Mesa leaks as it unloads its driver, whose name is then unknown.
  in_new_process({{"ASAN_OPTIONS", "detect_leaks=0"}}, [] {
    const auto device = gpu::open_device("gles", 0);
    auto memory = device->allocate(32);
    EGLDisplay display = nullptr;
    {
      const Device::Turn turn(*device);
      display = LAMINA_GL(eglGetCurrentDisplay)();
    }
    LAMINA_GL(eglTerminate)(display);
    EXPECT_THAT([&] { device->allocate(32); }, fails_with("was lost"));
    EXPECT_TRUE(Adder(gpu::open_device("gles", 0)).works());
  });
}

}  // namespace
}  // namespace lamina::test
