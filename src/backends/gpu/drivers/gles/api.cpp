#include "backends/gpu/drivers/gles/api.h"

#include "backends/gpu/drivers/library.h"
#include "base/error.h"

namespace lamina::gpu::gles {
namespace {

Api load_api() {
  const Library library({"libEGL.so.1", "libEGL.so"});
  Api api;
#define LAMINA_FIND(name) library.find(#name, api.name);
  LAMINA_EGL_FUNCTIONS(LAMINA_FIND)
#undef LAMINA_FIND

  const auto look_up = [&]<class Function>(const char* name, Function*& function) {
    function = reinterpret_cast<Function*>(api.eglGetProcAddress(name));
    return function != nullptr;
  };
  const auto require = [&](const char* name, auto& function) {
    // Before version 1.5, EGL need only give the functions of extensions.
    if (!look_up(name, function)) {
      Library({"libGLESv2.so.2", "libGLESv2.so"}).find(name, function);
    }
  };
#define LAMINA_FIND(name) require(#name, api.name);
  LAMINA_GL_FUNCTIONS(LAMINA_FIND)
#undef LAMINA_FIND
  look_up("eglQueryDevicesEXT", api.eglQueryDevicesEXT);
  look_up("eglGetPlatformDisplayEXT", api.eglGetPlatformDisplayEXT);
  look_up("glGetQueryObjectui64vEXT", api.glGetQueryObjectui64vEXT);
  return api;
}

}  // namespace

const Api& gl() {
  // Not const: tests put failing functions in it.
  static Api api = load_api();
  return api;
}

bool has_extension(const char* list, std::string_view name) {
  return list != nullptr &&
         fmt::format(" {} ", list).find(fmt::format(" {} ", name)) != std::string::npos;
}

GLint integer(GLenum name) {
  GLint value = 0;
  gl().glGetIntegerv(name, &value);
  return value;
}

GLint integer(GLenum name, GLuint index) {
  GLint value = 0;
  gl().glGetIntegeri_v(name, index, &value);
  return value;
}

std::string text_of(GLenum name) {
  const GLubyte* text = gl().glGetString(name);
  return text != nullptr ? reinterpret_cast<const char*>(text) : "";
}

GLenum take_error() {
  // A context has a flag or two for each kind. A lost one may report so for ever.
  constexpr int kMostFlags = 16;
  GLenum gravest = GL_NO_ERROR;
  for (int flag = 0; flag < kMostFlags && gravest != GL_CONTEXT_LOST_KHR; ++flag) {
    const GLenum error = gl().glGetError();
    if (error == GL_NO_ERROR) {
      break;
    }
    if (gravest == GL_NO_ERROR || error == GL_OUT_OF_MEMORY || error == GL_CONTEXT_LOST_KHR) {
      gravest = error;
    }
  }
  return gravest;
}

}  // namespace lamina::gpu::gles
