#include <cstring>

#include "backends/gpu/gl_host.h"

namespace lamina::test {
namespace {

class GlTextures : public testing::Test {
 protected:
  static constexpr int kTexels = HostContext::kTexels;

  /// Every value of a byte, or halves that are normal numbers of both signs.
  static Words texels(DType dtype) {
    Words words(dtype == DType::uint8 ? kTexels : 2 * kTexels);
    for (std::uint32_t index = 0; index < words.size(); ++index) {
      words[index] = dtype == DType::uint8 ? 0x03020100 + index % 64 * 0x04040404
                                           : 0xb0003000 + index * 0x00310023;
    }
    return words;
  }

  Words read(const Texture& texture) const {
    adder.queue->read_texture(texture, *memory);
    return adder.fetch(*memory, texels(texture.dtype).size());
  }

  const HostContext host;
  const Adder adder{gpu::borrow_gl_context()};
  const std::shared_ptr<gpu::Memory> memory = adder.device->allocate(1024);
};

TEST_F(GlTextures, AreReadAsStoredWhateverTheirSettings) {
  const std::map<GLenum, GLint> settings = {{GL_TEXTURE_BASE_LEVEL, 1},
                                            {GL_TEXTURE_SWIZZLE_R, GL_BLUE},
                                            {GL_TEXTURE_SWIZZLE_A, GL_ONE},
                                            {GL_TEXTURE_MIN_FILTER, GL_LINEAR_MIPMAP_LINEAR}};
  for (const DType dtype : {DType::uint8, DType::float16}) {
    for (const bool is_mutable : {false, true}) {
      const Texture texture = HostContext::make_texture(dtype, is_mutable, texels(dtype).data());
      EXPECT_EQ(read(texture), texels(dtype));
      for (const auto& [name, value] : settings) {
        LAMINA_GL(glTexParameteri)(GL_TEXTURE_2D, name, value);
      }
      adder.queue->upload(Words(256).data(), *memory, 1024);
      EXPECT_EQ(read(texture), texels(dtype));
      for (const auto& [name, value] : settings) {
        GLint kept = 0;
        LAMINA_GL(glGetTexParameteriv)(GL_TEXTURE_2D, name, &kept);
        EXPECT_EQ(kept, value);
      }
    }
  }
}

TEST_F(GlTextures, MayHaveAFormatWithoutASize) {
  const Texture texture = HostContext::make_texture(DType::uint8, true, nullptr);
  LAMINA_GL(glTexImage2D)(GL_TEXTURE_2D, 0, GL_RGBA, texture.width, texture.height, 0, GL_RGBA,
                          GL_UNSIGNED_BYTE, texels(DType::uint8).data());
  EXPECT_EQ(read(texture), texels(DType::uint8));
}

TEST_F(GlTextures, AreWrittenFromBytes) {
  const Words pixels = texels(DType::uint8);
  std::vector<std::uint8_t> bytes(kTexels * 4);
  std::memcpy(bytes.data(), pixels.data(), bytes.size());
  GLuint framebuffer = 0;
  LAMINA_GL(glGenFramebuffers)(1, &framebuffer);
  LAMINA_GL(glBindFramebuffer)(GL_FRAMEBUFFER, framebuffer);
  for (const bool is_mutable : {false, true}) {
    adder.queue->upload(bytes.data(), *memory, std::ssize(bytes));
    const auto write = [&](DType dtype, GLenum type, void* result) {
      const Texture texture = HostContext::make_texture(dtype, is_mutable, Words(256).data());
      adder.queue->write_texture(*memory, texture);
      adder.queue->submit();
      LAMINA_GL(glFramebufferTexture2D)(GL_FRAMEBUFFER, GL_COLOR_ATTACHMENT0, GL_TEXTURE_2D,
                                        texture.name, 0);
      LAMINA_GL(glReadPixels)(0, 0, texture.width, texture.height, GL_RGBA, type, result);
    };
    Words got(kTexels);
    write(DType::uint8, GL_UNSIGNED_BYTE, got.data());
    EXPECT_EQ(got, pixels);
    std::vector<float> floats(bytes.size());
    write(DType::float16, GL_FLOAT, floats.data());
    for (std::size_t index = 0; index < bytes.size(); ++index) {
      EXPECT_NEAR(floats[index], bytes[index] / 255.0, 5e-4);
    }
  }
}

TEST_F(GlTextures, MustBeAsDescribed) {
  const Texture good = HostContext::make_texture(DType::uint8, true, texels(DType::uint8).data());
  const auto expect_refusal = [&](const Texture& texture, gpu::Memory& buffer, const char* part) {
    EXPECT_THAT([&] { adder.queue->read_texture(texture, buffer); },
                fails_with<InvalidInput>(part));
    EXPECT_THAT([&] { adder.queue->write_texture(buffer, texture); },
                fails_with<InvalidInput>(part));
  };
  GLuint cube = 0;
  LAMINA_GL(glGenTextures)(1, &cube);
  LAMINA_GL(glBindTexture)(GL_TEXTURE_CUBE_MAP, cube);
  expect_refusal({0, 13, 5}, *memory, "not the name of a texture");
  expect_refusal({cube, 13, 5}, *memory, "not a GL_TEXTURE_2D");
  expect_refusal({good.name, 5, 13}, *memory, "given as 5x13 but is 13x5");
  expect_refusal({good.name, 13, 5, DType::float16}, *memory, "given as GL_RGBA16F");
  expect_refusal(good, *adder.device->allocate(32), "does not fit");
  EXPECT_EQ(read(good), texels(DType::uint8));
}

TEST(GlOwnTextures, HoldPixels) {
  const auto device = gpu::open_device("gles", 0);
  const gpu::Device::Turn turn(*device);
  const Adder adder(device);
  const auto texture = device->make_texture(8, 3);
  const auto copy = device->allocate(96);
  adder.queue->write_texture(*adder.upload(ramp(24)), *texture);
  adder.queue->read_texture(*texture, *copy);
  EXPECT_EQ(adder.fetch(*copy, 24), ramp(24));
  EXPECT_THAT([&] { device->make_texture(1 << 20, 1); }, fails_with("past the limits"));
}

}  // namespace
}  // namespace lamina::test
