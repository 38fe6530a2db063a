#include "backends/gpu/driver_fixture.h"

#include <fmt/core.h>

#include <array>
#include <cstdio>
#include <numeric>

#include "backends/gpu/program_cache.h"
#include "base/os.h"

namespace lamina::test {
namespace {

constexpr const char* kGlslProbe = R"(#version {version}
layout(local_size_x = {threads}) in;
layout(std430, binding = 0) buffer From {{ int from[]; }};
layout(std430, binding = 1) buffer To {{ int to[]; }};
{parameters};
#define parameter(i) parameters[(i) / 4][(i) % 4]
void main() {{
  int index = int(gl_WorkGroupID.y * {threads}u + gl_LocalInvocationID.x);
  {statement};
}}
)";

constexpr const char* kOpenclProbe = R"(typedef struct {{ int words[{count}]; }} Parameters;
#define parameter(i) parameters.words[i]
kernel void run(global int* from, global int* to, Parameters parameters) {{
  int index = get_group_id(1) * {threads} + get_local_id(0);
  {statement};
}}
)";

constexpr const char* kCudaProbe = R"(struct Parameters {{ int words[{count}]; }};
#define parameter(i) parameters.words[i]
extern "C" __global__ void run(int* from, int* to, Parameters parameters) {{
  int index = blockIdx.y * {threads} + threadIdx.x;
  {statement};
}}
)";

const char* probe_for(gpu::Dialect dialect) {
  return dialect == gpu::Dialect::opencl ? kOpenclProbe
         : dialect == gpu::Dialect::cuda ? kCudaProbe
                                         : kGlslProbe;
}

}  // namespace

gpu::KernelText probe_kernel(const gpu::Device& device, const std::string& statement,
                             int parameters) {
  const bool is_es = device.info().dialect == gpu::Dialect::glsl_es;
  const std::string vectors = fmt::format("ivec4 parameters[{}]", parameters / 4);
  const std::string text = fmt::format(
      fmt::runtime(probe_for(device.info().dialect)), fmt::arg("version", is_es ? "310 es" : "450"),
      fmt::arg("threads", kProbeThreads), fmt::arg("count", parameters),
      fmt::arg("statement", statement),
      fmt::arg("parameters", is_es ? "layout(location = 0) uniform " + vectors
                                   : "layout(binding = 2) uniform Block { " + vectors + "; }"));
  return {"probe", text, 2, parameters, kProbeThreads};
}

gpu::KernelText adding_kernel(const gpu::Device& device) {
  return probe_kernel(device, "to[index] = from[index] + parameter(0)");
}

Words ramp(std::size_t count, std::int32_t first) {
  Words words(count);
  std::iota(words.begin(), words.end(), first);
  return words;
}

Adder::Adder(std::shared_ptr<gpu::Device> on, std::shared_ptr<gpu::Program> kernel)
    : device(std::move(on)), program(std::move(kernel)), queue(device->make_queue()) {
  if (program == nullptr) {
    program = gpu::ProgramCache::of(device, {})->find("adding probe", [&] {
      return adding_kernel(*device);
    });
  }
}

std::shared_ptr<gpu::Memory> Adder::upload(const Words& words) const {
  auto memory = device->allocate(std::ssize(words) * 4);
  queue->upload(words.data(), *memory, std::ssize(words) * 4);
  return memory;
}

void Adder::add(gpu::Memory& from, gpu::Memory& to, std::size_t count, std::int32_t amount) const {
  queue->dispatch(*program, std::array{&from, &to}, std::array{amount, 0, 0, 0},
                  {1, int(count / kProbeThreads)});
}

Words Adder::fetch(const gpu::Memory& memory, std::size_t count) const {
  Words words(count);
  queue->download(memory, words.data(), std::ssize(words) * 4);
  queue->submit();
  queue->wait();
  return words;
}

bool Adder::works() const {
  const auto sums = device->allocate(64 * 4);
  add(*upload(ramp(64)), *sums, 64, 5);
  return fetch(*sums, 64) == ramp(64, 5);
}

ScratchFolder::ScratchFolder() {
  std::string name = std::filesystem::temp_directory_path() / "lamina-XXXXXX";
  if (mkdtemp(name.data()) == nullptr) {
    throw std::runtime_error("cannot make " + name);
  }
  path = name;
}

ScratchFolder::~ScratchFolder() {
  std::error_code ignored;
  std::filesystem::remove_all(path, ignored);
}

std::string run_tests(const std::string& filter, const Variables& variables) {
  std::string command =
      "env -u GTEST_TOTAL_SHARDS -u GTEST_SHARD_INDEX -u LAMINA_TEST_GPU LAMINA_TEST_CHILD=1";
  for (const auto& [name, value] : variables) {
    command += fmt::format(" {}='{}'", name, value);
  }
  command += fmt::format(" timeout 120 '{}' --gtest_color=no --gtest_filter='{}' 2>&1",
                         std::filesystem::canonical("/proc/self/exe").string(), filter);
  std::FILE* pipe = popen(command.c_str(), "r");
  std::string output;
  for (int letter = 0; (letter = std::fgetc(pipe)) != EOF;) {
    output += char(letter);
  }
  EXPECT_EQ(pclose(pipe), 0) << output;
  EXPECT_THAT(output, testing::ContainsRegex("PASSED  . [1-9]"));
  return output;
}

std::string in_new_process(const Variables& variables, const std::function<void()>& body) {
  if (!os::environment("LAMINA_TEST_CHILD").empty()) {
    body();
    return {};
  }
  const testing::TestInfo& test = *testing::UnitTest::GetInstance()->current_test_info();
  return run_tests(fmt::format("{}.{}", test.test_suite_name(), test.name()), variables);
}

}  // namespace lamina::test
