#include "backends/gpu/drivers/library.h"

#include <dlfcn.h>
#include <link.h>

#include "base/error.h"

namespace lamina::gpu {

Library::Library(std::initializer_list<const char*> names, const char* preloaded)
    : name_(*names.begin()) {
  if (preloaded != nullptr && dlsym(RTLD_DEFAULT, preloaded) != nullptr) {
    handle_ = RTLD_DEFAULT;
    return;
  }
  std::string first_reason;
  for (const char* name : names) {
    handle_ = dlopen(name, RTLD_NOW | RTLD_LOCAL);
    if (handle_ != nullptr) {
      return;
    }
    if (const char* reason = dlerror(); reason != nullptr && first_reason.empty()) {
      first_reason = reason;
    }
  }
  fail<DeviceError>("cannot load the library {} ({})", name_, first_reason);
}

void* Library::address(const char* name) const {
  void* found = dlsym(handle_, name);
  if (found == nullptr) {
    fail<DeviceError>("the library {} is too old or damaged: it lacks {}", name_, name);
  }
  return found;
}

std::filesystem::path binary_folder() {
  Dl_info symbol{};
  link_map* binary = nullptr;
  dladdr1(reinterpret_cast<void*>(&binary_folder), &symbol, reinterpret_cast<void**>(&binary),
          RTLD_DL_LINKMAP);
  // The executable has no name in the loader's list.
  const bool is_library = binary != nullptr && binary->l_name[0] != '\0';
  std::error_code ignored;
  return std::filesystem::canonical(is_library ? binary->l_name : "/proc/self/exe", ignored)
      .parent_path();
}

}  // namespace lamina::gpu
