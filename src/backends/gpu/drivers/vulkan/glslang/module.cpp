#include "module.h"

#include <glslang/Include/glslang_c_interface.h>
#include <glslang/Public/resource_limits_c.h>

#include <cstring>
#include <memory>

bool lamina_compile_glsl(const char* text, void (*give)(void*, const char*, std::size_t),
                         void* receiver) {
  [[maybe_unused]] static const int started = glslang_initialize_process();
  const auto refuse = [&](const char* log) {
    give(receiver, log, std::strlen(log));
    return false;
  };

  glslang_input_t input{};
  input.language = GLSLANG_SOURCE_GLSL;
  input.stage = GLSLANG_STAGE_COMPUTE;
  input.client = GLSLANG_CLIENT_VULKAN;
  input.client_version = GLSLANG_TARGET_VULKAN_1_0;
  input.target_language = GLSLANG_TARGET_SPV;
  input.target_language_version = GLSLANG_TARGET_SPV_1_0;
  input.code = text;
  input.default_version = 450;
  input.default_profile = GLSLANG_NO_PROFILE;
  input.resource = glslang_default_resource();

  const std::unique_ptr<glslang_shader_t, decltype(&glslang_shader_delete)> shader(
      glslang_shader_create(&input), glslang_shader_delete);
  if (!glslang_shader_preprocess(shader.get(), &input) ||
      !glslang_shader_parse(shader.get(), &input)) {
    return refuse(glslang_shader_get_info_log(shader.get()));
  }
  const std::unique_ptr<glslang_program_t, decltype(&glslang_program_delete)> program(
      glslang_program_create(), glslang_program_delete);
  glslang_program_add_shader(program.get(), shader.get());
  if (!glslang_program_link(program.get(),
                            GLSLANG_MSG_SPV_RULES_BIT | GLSLANG_MSG_VULKAN_RULES_BIT)) {
    return refuse(glslang_program_get_info_log(program.get()));
  }
  // Every driver optimises for itself.
  glslang_spv_options_t options{};
  options.disable_optimizer = true;
  glslang_program_SPIRV_generate_with_options(program.get(), GLSLANG_STAGE_COMPUTE, &options);
  give(receiver, reinterpret_cast<const char*>(glslang_program_SPIRV_get_ptr(program.get())),
       glslang_program_SPIRV_get_size(program.get()) * sizeof(unsigned));
  return true;
}
