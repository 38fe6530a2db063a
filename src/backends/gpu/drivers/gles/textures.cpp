// Texels into a buffer and back. Neither way uses an image unit, which refuses mutable textures.
#include <array>

#include "backends/gpu/drivers/gles/device.h"
#include "base/error.h"
#include "base/shape.h"

namespace lamina::gpu::gles {
namespace {

constexpr int kTextureGroupSide = 8;

constexpr const char* kTextureKernel = R"(#version 310 es
precision highp float;
precision highp int;
layout(local_size_x = {0}, local_size_y = {0}) in;
layout(location = 0) uniform ivec4 size;
layout(binding = 0) uniform highp sampler2D picture;
layout(std430, binding = 0) writeonly buffer Result {{ uint result[]; }};
layout(std430, binding = 1) readonly buffer Pixels {{ uint pixels[]; }};

void store_halves(int index, vec4 texel) {{
  result[2 * index] = packHalf2x16(texel.rg);
  result[2 * index + 1] = packHalf2x16(texel.ba);
}}

void main() {{
  ivec2 place = ivec2(gl_GlobalInvocationID.xy);
  int index = place.y * size.x + place.x;
  if (place.x < size.x && place.y < size.y) {{
    {1};
  }}
}}
)";

constexpr const char* kReadBytes = "result[index] = packUnorm4x8(texelFetch(picture, place, 0))";
constexpr const char* kReadHalves = "store_halves(index, texelFetch(picture, place, 0))";
constexpr const char* kWidenBytes = "store_halves(index, unpackUnorm4x8(pixels[index]))";

GLint level_property(GLenum name) {
  GLint value = 0;
  gl().glGetTexLevelParameteriv(GL_TEXTURE_2D, 0, name, &value);
  return value;
}

bool has_format(DType dtype) {
  const GLint format = level_property(GL_TEXTURE_INTERNAL_FORMAT);
  // glTexImage2D also takes a format without a size, which the texels' type then decides.
  const auto is = [&](GLint sized, GLint bits, GLint type) {
    return format == sized || (format == GL_RGBA && level_property(GL_TEXTURE_RED_SIZE) == bits &&
                               level_property(GL_TEXTURE_RED_TYPE) == type);
  };
  return dtype == DType::uint8 ? is(GL_RGBA8, 8, GL_UNSIGNED_NORMALIZED)
                               : dtype == DType::float16 && is(GL_RGBA16F, 16, GL_FLOAT);
}

/// While it lives, a fetch from the bound texture gives level 0 as it is stored. These are the
/// settings that a sampler does not override.
class PlainFetches {
 public:
  PlainFetches() {
    for (std::size_t index = 0; index < kSettings.size(); ++index) {
      gl().glGetTexParameteriv(GL_TEXTURE_2D, kSettings[index].name, &before_[index]);
      if (before_[index] != kSettings[index].plain) {
        gl().glTexParameteri(GL_TEXTURE_2D, kSettings[index].name, kSettings[index].plain);
      }
    }
  }

  ~PlainFetches() {
    for (std::size_t index = 0; index < kSettings.size(); ++index) {
      if (before_[index] != kSettings[index].plain) {
        gl().glTexParameteri(GL_TEXTURE_2D, kSettings[index].name, before_[index]);
      }
    }
  }

 private:
  struct Setting {
    GLenum name;
    GLint plain;
  };

  static constexpr std::array<Setting, 5> kSettings = {{{GL_TEXTURE_BASE_LEVEL, 0},
                                                        {GL_TEXTURE_SWIZZLE_R, GL_RED},
                                                        {GL_TEXTURE_SWIZZLE_G, GL_GREEN},
                                                        {GL_TEXTURE_SWIZZLE_B, GL_BLUE},
                                                        {GL_TEXTURE_SWIZZLE_A, GL_ALPHA}}};

  std::array<GLint, kSettings.size()> before_{};
};

}  // namespace

void GlesDevice::bind_texture(const Texture& texture, const DriverMemory& pixels,
                              int64_t pixel_bytes) {
  check("recording commands");
  if (!gl().glIsTexture(texture.name)) {
    fail<InvalidInput>("{} is not the name of a texture in this GL context", texture.name);
  }
  gl().glBindTexture(GL_TEXTURE_2D, texture.name);
  if (take_error() != GL_NO_ERROR) {
    fail<InvalidInput>("the texture {} is not a GL_TEXTURE_2D", texture.name);
  }
  const GLint width = level_property(GL_TEXTURE_WIDTH);
  const GLint height = level_property(GL_TEXTURE_HEIGHT);
  if (width != texture.width || height != texture.height) {
    fail<InvalidInput>("the texture {} was given as {}x{} but is {}x{}", texture.name,
                       texture.width, texture.height, width, height);
  }
  if (!has_format(texture.dtype)) {
    fail<InvalidInput>("the texture {} was given as {} but has the format {:#x}", texture.name,
                       texture.dtype == DType::uint8 ? "GL_RGBA8" : "GL_RGBA16F",
                       level_property(GL_TEXTURE_INTERNAL_FORMAT));
  }
  if (texture.width * texture.height * pixel_bytes > pixels.bytes) {
    fail<InvalidInput>("the texture {} of {}x{} does not fit a buffer of {} bytes", texture.name,
                       width, height, pixels.bytes);
  }
}

void GlesDevice::run_texture_kernel(GLuint& program, const char* body, const Texture& texture) {
  if (program == 0) {
    program = link({"texture_copy", fmt::format(kTextureKernel, kTextureGroupSide, body)});
  }
  const std::array<GLint, 4> size = {GLint(texture.width), GLint(texture.height)};
  gl().glUseProgram(program);
  gl().glUniform4iv(0, 1, size.data());
  gl().glDispatchCompute(divide_up(texture.width, kTextureGroupSide),
                         divide_up(texture.height, kTextureGroupSide), 1);
  gl().glMemoryBarrier(kAfterKernel);
}

void GlesDevice::read_texture(const Texture& from, const DriverMemory& to) {
  const bool has_bytes = from.dtype == DType::uint8;
  bind_texture(from, to, has_bytes ? 4 : 8);
  if (helpers_.sampler == 0) {
    // With this filter, a texture is complete without its other levels.
    gl().glGenSamplers(1, &helpers_.sampler);
    gl().glSamplerParameteri(helpers_.sampler, GL_TEXTURE_MIN_FILTER, GL_NEAREST);
    gl().glSamplerParameteri(helpers_.sampler, GL_TEXTURE_MAG_FILTER, GL_NEAREST);
  }
  gl().glBindSampler(0, helpers_.sampler);
  const PlainFetches plain;
  // The caller may have written it from a shader.
  gl().glMemoryBarrier(GL_TEXTURE_FETCH_BARRIER_BIT);
  gl().glBindBufferBase(GL_SHADER_STORAGE_BUFFER, 0, GlesMemory::buffer_of(to));
  run_texture_kernel(has_bytes ? helpers_.read_bytes : helpers_.read_halves,
                     has_bytes ? kReadBytes : kReadHalves, from);
  check("reading a texture");
}

void GlesDevice::write_texture(const DriverMemory& from, const Texture& to) {
  bind_texture(to, from, 4);
  GLuint texels = GlesMemory::buffer_of(from);
  if (to.dtype == DType::float16) {
    const int64_t bytes = to.width * to.height * 8;
    if (bytes > info_.limits.buffer_bytes) {
      fail<DeviceError>("a texture of {} bytes is past the limit of {}, which is {} bytes", bytes,
                        info_.name, info_.limits.buffer_bytes);
    }
    if (helpers_.halves == 0) {
      gl().glGenBuffers(1, &helpers_.halves);
    }
    gl().glBindBufferBase(GL_SHADER_STORAGE_BUFFER, 1, texels);
    gl().glBindBufferBase(GL_SHADER_STORAGE_BUFFER, 0, helpers_.halves);
    if (helpers_.halves_bytes < bytes) {
      helpers_.halves_bytes = 0;
      gl().glBufferData(GL_SHADER_STORAGE_BUFFER, bytes, nullptr, GL_STREAM_COPY);
      check("allocating room for a texture");
      helpers_.halves_bytes = bytes;
    }
    run_texture_kernel(helpers_.widen_bytes, kWidenBytes, to);
    texels = helpers_.halves;
  }
  gl().glMemoryBarrier(GL_TEXTURE_UPDATE_BARRIER_BIT);
  gl().glBindBuffer(GL_PIXEL_UNPACK_BUFFER, texels);
  gl().glPixelStorei(GL_UNPACK_ALIGNMENT, 4);
  gl().glPixelStorei(GL_UNPACK_ROW_LENGTH, 0);
  gl().glPixelStorei(GL_UNPACK_SKIP_ROWS, 0);
  gl().glPixelStorei(GL_UNPACK_SKIP_PIXELS, 0);
  gl().glTexSubImage2D(GL_TEXTURE_2D, 0, 0, 0, to.width, to.height, GL_RGBA,
                       to.dtype == DType::uint8 ? GL_UNSIGNED_BYTE : GL_HALF_FLOAT, nullptr);
  check("writing a texture");
}

std::shared_ptr<const Texture> GlesDevice::make_texture(int64_t width, int64_t height) {
  struct OwnTexture {
    OwnTexture(std::shared_ptr<GlesDevice> owner, const Texture& made)
        : device(std::move(owner)), object(*device, {Kind::texture, made.name}), texture(made) {}

    std::shared_ptr<GlesDevice> device;
    Object object;
    Texture texture;
  };

  const Turn turn(*this);
  const int64_t most = integer(GL_MAX_TEXTURE_SIZE);
  if (width < 1 || height < 1 || width > most || height > most) {
    fail<DeviceError>("a texture of {}x{} is past the limits of {}, which are 1 to {} a side",
                      width, height, info_.name, most);
  }
  GLuint name = 0;
  gl().glGenTextures(1, &name);
  const auto own = std::make_shared<OwnTexture>(shared<GlesDevice>(), Texture{name, width, height});
  gl().glBindTexture(GL_TEXTURE_2D, name);
  gl().glTexStorage2D(GL_TEXTURE_2D, 1, GL_RGBA8, width, height);
  check("making a texture");
  return {own, &own->texture};
}

}  // namespace lamina::gpu::gles
