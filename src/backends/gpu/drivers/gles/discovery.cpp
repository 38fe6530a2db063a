#include <algorithm>
#include <array>
#include <cctype>

#include "backends/gpu/drivers/gles/device.h"
#include "base/error.h"

namespace lamina::gpu {
namespace gles {
namespace {

bool is_software_renderer(std::string name) {
  std::ranges::transform(name, name.begin(), [](unsigned char each) { return std::tolower(each); });
  return std::ranges::any_of(
      std::array{"llvmpipe", "softpipe", "swiftshader", "software"},
      [&](const char* part) { return name.find(part) != std::string::npos; });
}

/// The devices found so far, and why the last display had none.
struct Search {
  std::vector<Candidate> candidates;
  std::string reason = "no EGL driver is installed";

  /// A display is never terminated, since EGL gives the host program the same one.
  void examine(EGLDisplay display) {
    if (display == EGL_NO_DISPLAY) {
      return;
    }
    const auto open = [display] {
      if (!gl().eglInitialize(display, nullptr, nullptr)) {
        fail<DeviceError>("cannot open an EGL display: error {:#x}", gl().eglGetError());
      }
      return std::make_shared<GlesDevice>(make_own_context(display));
    };
    try {
      const DeviceInfo info = open()->info();
      // Mesa falls back on software for each GPU that it cannot drive.
      const auto is_same = [&](const Candidate& other) { return other.info.name == info.name; };
      if (!info.is_software || std::ranges::none_of(candidates, is_same)) {
        // EGL does not tell, and nearly all of Intel's are.
        candidates.push_back({info, info.name.find("Intel") != std::string::npos, open});
      }
    } catch (const DeviceError& error) {
      reason = error.what();
    }
  }
};

}  // namespace

void check_version() {
  // It reads "OpenGL ES 3.1", and then what the vendor likes.
  const std::string version = text_of(GL_VERSION);
  if (!version.starts_with("OpenGL ES ") || version < "OpenGL ES 3.1") {
    fail<DeviceError>("the GL context must be of OpenGL ES 3.1 or later, but its version is \"{}\"",
                      version);
  }
}

int storage_bindings() {
  return std::min({integer(GL_MAX_COMPUTE_SHADER_STORAGE_BLOCKS),
                   integer(GL_MAX_SHADER_STORAGE_BUFFER_BINDINGS), kMostBuffers});
}

DeviceInfo describe_context() {
  DeviceInfo info;
  info.name = text_of(GL_RENDERER);
  info.identity =
      fmt::format("gles; {}; {}; {}", text_of(GL_VENDOR), info.name, text_of(GL_VERSION));
  info.is_software = is_software_renderer(info.name);
  info.dialect = Dialect::glsl_es;
  GLint64 block_bytes = 0;
  gl().glGetInteger64v(GL_MAX_SHADER_STORAGE_BLOCK_SIZE, &block_bytes);
  // Some drivers extend the sign of a 32-bit limit.
  info.limits.buffer_bytes = std::min<std::uint64_t>(block_bytes, kMostBufferBytes) / 32 * 32;
  info.limits.buffers = storage_bindings();
  info.limits.shared_bytes = integer(GL_MAX_COMPUTE_SHARED_MEMORY_SIZE);
  info.limits.threads = std::min(integer(GL_MAX_COMPUTE_WORK_GROUP_INVOCATIONS),
                                 integer(GL_MAX_COMPUTE_WORK_GROUP_SIZE, 0));
  info.limits.groups =
      std::min<GLuint>({GLuint(integer(GL_MAX_COMPUTE_WORK_GROUP_COUNT, 0)),
                        GLuint(integer(GL_MAX_COMPUTE_WORK_GROUP_COUNT, 1)), INT32_MAX});
  return info;
}

}  // namespace gles

std::vector<Candidate> find_gles_devices() {
  using gles::gl;
  using gles::has_extension;
  const char* extensions = gl().eglQueryString(EGL_NO_DISPLAY, EGL_EXTENSIONS);
  gles::Search search;
  if (has_extension(extensions, "EGL_EXT_platform_device")) {
    std::array<EGLDeviceEXT, 64> devices{};
    EGLint count = 0;
    gl().eglQueryDevicesEXT(devices.size(), devices.data(), &count);
    for (EGLDeviceEXT device : std::span(devices).first(count)) {
      search.examine(gl().eglGetPlatformDisplayEXT(EGL_PLATFORM_DEVICE_EXT, device, nullptr));
    }
  }
  if (search.candidates.empty() && has_extension(extensions, "EGL_MESA_platform_surfaceless")) {
    search.examine(gl().eglGetPlatformDisplayEXT(EGL_PLATFORM_SURFACELESS_MESA, nullptr, nullptr));
  }
  if (search.candidates.empty()) {
    search.examine(gl().eglGetDisplay(EGL_DEFAULT_DISPLAY));
  }
  if (search.candidates.empty()) {
    throw DeviceError(search.reason);
  }
  return search.candidates;
}

std::shared_ptr<DriverDevice> borrow_current_gles_context() {
  // One for each living context, so that what a session has dropped elsewhere is still deleted.
  static auto& devices =
      *std::make_unique<std::vector<std::shared_ptr<gles::GlesDevice>>>().release();
  std::erase_if(devices,
                [](const auto& each) { return each->is_lost() || each->context().is_gone(); });
  for (const auto& device : devices) {
    if (device->context().is_within_reach()) {
      return device;
    }
  }
  return devices.emplace_back(std::make_shared<gles::GlesDevice>(gles::make_borrowed_context()));
}

}  // namespace lamina::gpu
