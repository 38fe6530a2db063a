// The kernels' text under NVIDIA's own compiler, which needs no GPU.

#include <fstream>
#include <regex>
#include <set>
#include <sstream>

#include "backends/cuda/cuda_fixture.h"
#include "backends/gpu/drivers/library.h"
#include "base/os.h"

namespace lamina::test {
namespace {

gpu::cuda::Compiler real_compiler() {
  const ScopedVariable searching("LAMINA_NVRTC", "");
  return gpu::cuda::Compiler::find(13);
}

testing::AssertionResult compiles_without_spills(const gpu::cuda::Compiler& compiler,
                                                 const std::string& text, int architecture) {
  const auto [binary, log] = compiler.compile(text, architecture);
  if (binary.empty() ||
      log.find(" 0 bytes spill stores, 0 bytes spill loads") == std::string::npos) {
    return testing::AssertionFailure() << "for sm_" << architecture << ": " << log;
  }
  return testing::AssertionSuccess();
}

/// What is left of a text without its epilogue, its accessors and its parameters.
std::string variant_of(const std::string& text) {
  static const std::regex structure("#define (?!OPERANDS)[A-Z_]+ [0-9]+");
  const size_t entry = text.rfind("parameters) {");
  std::string variant;
  std::istringstream lines(text);
  for (std::string line; std::getline(lines, line);) {
    variant += line.size() < 40 && std::regex_match(line, structure) ? line : "";
  }
  return variant + text.substr(std::max(entry, text.size() - 100));
}

/// Compiles one text of each variant that the emulator has left in the folder. Those for tensor
/// cores are written for one architecture, and any other is for all.
void check_texts(const std::filesystem::path& folder, size_t part = 0, size_t parts = 1) {
  const gpu::cuda::Compiler compiler = real_compiler();
  std::set<std::pair<int, std::string>> seen;
  const std::set<std::filesystem::path> files(std::filesystem::directory_iterator(folder), {});
  for (const std::filesystem::path& file : files) {
    const std::string text = (std::ostringstream() << std::ifstream(file).rdbuf()).str();
    if (text.find("#define THREADS") == std::string::npos) {
      continue;
    }
    const bool is_for_tensor_cores = text.find("mma.sync") != std::string::npos;
    const bool is_for_turing = file.extension() == ".75";
    const std::string variant = variant_of(text);
    for (const int architecture : {75, 80, 90}) {
      if ((!is_for_tensor_cores || is_for_turing == (architecture == 75)) &&
          seen.emplace(architecture, variant).second &&
          std::hash<std::string>()(variant) % parts == part) {
        EXPECT_TRUE(compiles_without_spills(compiler, text, architecture)) << file;
      }
    }
  }
  EXPECT_FALSE(seen.empty());
  if (parts > 1 && part == 0) {
    std::printf("%zu pairs of variant and architecture, among %zu texts\n", seen.size(),
                files.size());
  }
}

class RealCompiler : public testing::TestWithParam<int> {};

INSTANTIATE_TEST_SUITE_P(Nvrtc, RealCompiler, testing::Values(0, 1));

/// All the texts in LAMINA_TEST_CUDA_TEXTS, in two halves; or else those of a convolution on the
/// largest tile, written for sm_75 and for sm_90.
TEST_P(RealCompiler, TakesEachVariantWithoutSpills) {
  if (const std::string given = os::environment("LAMINA_TEST_CUDA_TEXTS"); !given.empty()) {
    check_texts(given, GetParam(), 2);
    return;
  }
  in_new_process(
      {{"LAMINA_TEST_CUDA", ""}, {"LAMINA_TEST_CUDA_ARCHITECTURE", GetParam() == 0 ? "75" : "90"}},
      [] {
        const ScratchFolder folder;
        const ScopedVariable texts("LAMINA_TEST_CUDA_TEXTS", folder.path);
        const ScopedVariable tile("LAMINA_GPU_TILE", "128x128_tensor");
        TestModel m;
        m.copy_at_edges();
        const std::string x = m.input(Shape{1, 16, 5, 5});
        m.output(m.node(
            "Add",
            {m.node("Conv", {x, m.constant(Shape{16, 16, 3, 3})}, {{"pads", Shape(4, 1)}}), x}));
        EXPECT_TRUE(matches_reference(m, on_cuda("f16")));
        check_texts(folder.path);
      });
}

TEST(NvrtcSearch, SaysHowToInstallOne) {
  const ScopedVariable searching("LAMINA_NVRTC", "");
  EXPECT_THAT([] { gpu::cuda::Compiler::find(11); }, fails_with("pip install"));
  const ScopedVariable named("LAMINA_NVRTC", "/no/such/libnvrtc.so");
  EXPECT_THAT([] { gpu::cuda::Compiler::find(13); }, fails_with("/no/such/libnvrtc.so"));
}

TEST(NvrtcSearch, LooksAmongPipsPackages) {
  // No release has this number, so only the package can be what is found.
  const ScratchFolder environment;
  const std::filesystem::path folder =
      environment.path / "lib/python3.12/site-packages/nvidia/cu99/lib";
  std::filesystem::create_directories(folder);
  std::filesystem::create_symlink(gpu::binary_folder() / "cuda_emulator/libcuda.so.1",
                                  folder / "libnvrtc.so.99");
  const ScopedVariable searching("LAMINA_NVRTC", "");
  const ScopedVariable active("VIRTUAL_ENV", environment.path);
  EXPECT_THAT(gpu::cuda::Compiler::find(99).compile("extern \"C\" void run(int) {}", 90).binary,
              testing::EndsWith(".so"));
}

}  // namespace
}  // namespace lamina::test
