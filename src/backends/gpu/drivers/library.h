// Libraries that are opened at run time, so that Lamina starts on a machine without them.
#pragma once

#include <filesystem>
#include <initializer_list>
#include <string>

namespace lamina::gpu {

/// It is never closed: drivers start threads and register exit handlers.
class Library {
 public:
  /// The first of these names that opens, or a `DeviceError`. If the process already has a symbol
  /// called `preloaded`, as under a tool that stands in for the library, it takes those instead.
  explicit Library(std::initializer_list<const char*> names, const char* preloaded = nullptr);

  /// Throws a `DeviceError` if the library lacks it.
  template <class Function>
  void find(const char* name, Function*& function) const {
    function = reinterpret_cast<Function*>(address(name));
  }

 private:
  void* address(const char* name) const;

  std::string name_;
  void* handle_ = nullptr;
};

/// The folder of the executable or shared library that Lamina is linked into.
std::filesystem::path binary_folder();

}  // namespace lamina::gpu
