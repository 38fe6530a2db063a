#include <cstring>

#include "backends/gpu/drivers/gles/device.h"
#include "base/error.h"

namespace lamina::gpu::gles {
namespace {

/// `get` is glGetShaderiv or glGetProgramiv.
GLint property(decltype(&::glGetProgramiv) get, GLuint object, GLenum name) {
  GLint value = 0;
  get(object, name, &value);
  return value;
}

std::string log_of(decltype(&::glGetProgramiv) get, decltype(&::glGetProgramInfoLog) get_log,
                   GLuint object) {
  std::string log(property(get, object, GL_INFO_LOG_LENGTH), '\0');
  get_log(object, log.size(), nullptr, log.data());
  return log;
}

}  // namespace

GLuint GlesDevice::link(const KernelText& kernel) {
  const GLuint shader = gl().glCreateShader(GL_COMPUTE_SHADER);
  const GLuint program = gl().glCreateProgram();
  const char* text = kernel.text.c_str();
  gl().glShaderSource(shader, 1, &text, nullptr);
  gl().glCompileShader(shader);
  std::optional<std::string> failure;
  if (!property(gl().glGetShaderiv, shader, GL_COMPILE_STATUS)) {
    failure = log_of(gl().glGetShaderiv, gl().glGetShaderInfoLog, shader);
  } else {
    gl().glProgramParameteri(program, GL_PROGRAM_BINARY_RETRIEVABLE_HINT, GL_TRUE);
    gl().glAttachShader(program, shader);
    gl().glLinkProgram(program);
    gl().glDetachShader(program, shader);
    if (!property(gl().glGetProgramiv, program, GL_LINK_STATUS)) {
      failure = log_of(gl().glGetProgramiv, gl().glGetProgramInfoLog, program);
    }
  }
  gl().glDeleteShader(shader);
  if (failure) {
    gl().glDeleteProgram(program);
    check(fmt::format("compiling the kernel {}", kernel.name));
    refuse_kernel(kernel, *failure);
  }
  return program;
}

std::shared_ptr<Program> GlesDevice::compile_text(const KernelText& kernel) {
  return std::make_shared<GlesProgram>(shared<GlesDevice>(), kernel, link(kernel));
}

std::shared_ptr<Program> GlesDevice::load_binary(const KernelText& kernel,
                                                 std::string_view binary) {
  GLenum format = 0;
  if (binary.size() <= sizeof(format)) {
    return nullptr;
  }
  std::memcpy(&format, binary.data(), sizeof(format));
  binary.remove_prefix(sizeof(format));
  // A refusal may set the error flag, and clearing that must hide no earlier failure.
  check("recording commands");
  const GLuint program = gl().glCreateProgram();
  gl().glProgramBinary(program, format, binary.data(), binary.size());
  if (take_error() != GL_NO_ERROR || !property(gl().glGetProgramiv, program, GL_LINK_STATUS)) {
    gl().glDeleteProgram(program);
    return nullptr;
  }
  return std::make_shared<GlesProgram>(shared<GlesDevice>(), kernel, program);
}

GlesProgram::GlesProgram(const std::shared_ptr<GlesDevice>& device, const KernelText& kernel,
                         GLuint linked)
    : DriverProgram(device, kernel),
      program(*device, {Kind::program, linked}),
      reads_parameters(property(gl().glGetProgramiv, linked, GL_ACTIVE_UNIFORMS) > 0) {}

std::string GlesProgram::binary() const {
  const Device::Turn turn(*owner);
  static_cast<GlesDevice&>(*owner).check("recording commands");
  GLsizei size = property(gl().glGetProgramiv, program.number(), GL_PROGRAM_BINARY_LENGTH);
  if (size <= 0) {
    return {};
  }
  GLenum format = 0;
  std::string bytes(sizeof(format) + size, '\0');
  gl().glGetProgramBinary(program.number(), size, &size, &format, bytes.data() + sizeof(format));
  if (take_error() != GL_NO_ERROR) {
    return {};
  }
  std::memcpy(bytes.data(), &format, sizeof(format));
  bytes.resize(sizeof(format) + size);
  return bytes;
}

}  // namespace lamina::gpu::gles
