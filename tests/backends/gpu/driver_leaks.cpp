// What the system's GPU drivers allocate and never free. LeakSanitizer calls these by name.
#ifdef LAMINA_SANITIZE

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
// NOLINTEND(bugprone-reserved-identifier, readability-identifier-naming)

#endif
