// The one function of the module that holds glslang, which is too large for the core library.
#pragma once

#include <cstddef>

/// Compiles a compute shader for Vulkan 1.0. It calls `give` once: with the SPIR-V if it returns
/// true, and with the compiler's log otherwise. Any number of threads may call it at once.
extern "C" __attribute__((visibility("default"))) bool lamina_compile_glsl(
    const char* text, void (*give)(void* receiver, const char* bytes, std::size_t size),
    void* receiver);
