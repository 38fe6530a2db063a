// What the sanitizers are to overlook in the system's GPU drivers. They call these by name.

// NOLINTBEGIN(bugprone-reserved-identifier, readability-identifier-naming)
extern "C" __attribute__((visibility("default"))) const char* __lsan_default_suppressions() {
  return "leak:libvulkan_lvp.so\n"
         "leak:libVkLayer_khronos_validation.so\n"
         "leak:swrast_dri.so\n"
         "leak:libpocl\n"
         "leak:libLLVM\n"
         "leak:libclang-cpp\n";
}

extern "C" __attribute__((visibility("default"))) const char* __lsan_default_options() {
  return "print_suppressions=0";
}

/// Mesa counts references with atomics, which ThreadSanitizer cannot see in a library.
extern "C" __attribute__((visibility("default"))) const char* __tsan_default_suppressions() {
  return "race:swrast_dri.so\n"
         "race:libvulkan_lvp.so\n";
}
// NOLINTEND(bugprone-reserved-identifier, readability-identifier-naming)
