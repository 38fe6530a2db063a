// NVRTC's calls, on the host's compiler.
#include <unistd.h>

#include <algorithm>
#include <atomic>
#include <cstdio>
#include <cstring>
#include <filesystem>
#include <fstream>
#include <memory>
#include <sstream>
#include <vector>

#include "cuda_emulator/exports.h"

struct lamina::gpu::cuda::OpaqueCompilation {
  std::string text;
  std::string log;
  std::string binary;
};

namespace emulator {
namespace {

namespace fs = std::filesystem;

constexpr Status kCompilationFailed = 6;

/// A misaligned vector faults on a GPU, so it traps here.
constexpr const char* kFlags =
    " -std=c++17 -O1 -w -pipe -shared -fPIC -nostdlib -fvisibility=hidden -fno-exceptions"
    " -fno-asynchronous-unwind-tables -fno-strict-aliasing -fwrapv -fno-math-errno"
    " -ffp-contract=off -fsanitize=alignment -fsanitize-undefined-trap-on-error"
    " -Wl,--defsym=shared_memory=shared_memory_address";

constexpr const char* kTrailer = R"(
extern "C" __attribute__((visibility("default")))
emulator::KernelInterface describe_kernel(emulator::Machine* host) {
  return KernelEntry<run>::describe(host);
}
)";

/// Gives the place after the parenthesis that closes the one at `opening`.
std::size_t past_parentheses(const std::string& text, std::size_t opening) {
  std::size_t place = opening + 1;
  for (int depth = 1; depth > 0; ++place) {
    depth += text.at(place) == '(' ? 1 : text[place] == ')' ? -1 : 0;
  }
  return place;
}

/// `"a.b %1, [%0];" : "=r"(x) : "r"(y)` becomes `a_b((y), (x))`.
std::string call_for(const std::string& statement) {
  std::string instruction;
  std::size_t place = 0;
  while ((place = statement.find_first_of("\":", place)) != std::string::npos &&
         statement[place] == '"') {
    const std::size_t end = statement.find('"', place + 1);
    instruction += statement.substr(place + 1, end - place - 1);
    place = end + 1;
  }
  std::vector<std::string> operands;
  while ((place = statement.find('(', place)) != std::string::npos) {
    const std::size_t end = past_parentheses(statement, place);
    operands.push_back(statement.substr(place, end - place));
    place = end;
  }
  std::string call = instruction.substr(0, instruction.find_first_of(" ;")) + "(";
  std::ranges::replace(call, '.', '_');
  for (place = 0; (place = instruction.find('%', place)) != std::string::npos;) {
    call += call.ends_with('(') ? "" : ", ";
    call += operands.at(std::stoi(instruction.substr(++place)));
  }
  return call + ")";
}

std::string without_assembly(std::string text) {
  for (const std::string start : {" asm(", " asm volatile("}) {
    for (std::size_t place = 0; (place = text.find(start, place)) != std::string::npos;) {
      const std::size_t opening = place + start.size() - 1;
      const std::size_t end = past_parentheses(text, opening);
      text.replace(place, end - place, " " + call_for(text.substr(opening + 1, end - opening - 2)));
    }
  }
  return text;
}

std::string content_of(const fs::path& file) {
  return (std::ostringstream() << std::ifstream(file).rdbuf()).str();
}

std::string digest(const std::string& text) {
  return std::to_string(std::hash<std::string>()(text));
}

/// Other threads and processes may be at the same kernel, so the library appears only once whole.
bool build(const std::string& source, const fs::path& library, std::string& log) {
  static std::atomic<int> builds = 0;
  const std::string draft =
      library.string() + "." + std::to_string(getpid()) + "." + std::to_string(++builds);
  fs::create_directories(library.parent_path());
  std::ofstream(draft + ".cpp") << source;
  const std::string command = std::string("'" EMULATOR_COMPILER "' -I'" EMULATOR_SOURCES "'") +
                              kFlags + " '" + draft + ".cpp' -o '" + draft + "' 2>&1";
  std::FILE* pipe = popen(command.c_str(), "r");
  for (int letter = 0; pipe != nullptr && (letter = std::fgetc(pipe)) != EOF;) {
    log += static_cast<char>(letter);
  }
  const bool is_built = pipe != nullptr && pclose(pipe) == 0;
  fs::remove(draft + ".cpp");
  if (is_built) {
    fs::rename(draft, library);
  }
  return is_built;
}

/// For the test that gives them to the real compiler.
void keep_text(const std::string& text, const std::string& architecture) {
  if (const char* folder = std::getenv("LAMINA_TEST_CUDA_TEXTS");
      folder != nullptr && *folder != 0) {
    std::ofstream(fs::path(folder) / (digest(text) + "." + architecture)) << text;
  }
}

}  // namespace

Status nvrtcVersion(int* major, int* minor) {
  *major = 13;
  *minor = 0;
  return kSuccess;
}

Status nvrtcCreateProgram(Compilation* compilation, const char* text, const char* /*name*/,
                          int /*headers*/, const char* const* /*contents*/,
                          const char* const* /*names*/) {
  *compilation = std::make_unique<OpaqueCompilation>(OpaqueCompilation{text}).release();
  return kSuccess;
}

Status nvrtcDestroyProgram(Compilation* compilation) {
  std::default_delete<OpaqueCompilation>()(*compilation);
  return kSuccess;
}

Status nvrtcCompileProgram(Compilation compilation, int count, const char* const* options) {
  constexpr std::string_view kTarget = "--gpu-architecture=sm_";
  std::string architecture;
  for (const std::string_view option : std::vector(options, options + count)) {
    if (option.starts_with(kTarget)) {
      architecture = option.substr(kTarget.size());
    }
  }
  const std::string source = "#define __CUDA_ARCH__ " + architecture +
                             "0\n#include \"builtins.inc\"\n" +
                             without_assembly(compilation->text) + kTrailer;
  const std::string headers =
      content_of(EMULATOR_SOURCES "/builtins.inc") + content_of(EMULATOR_SOURCES "/machine.h");
  const fs::path library = fs::path(EMULATOR_CACHE) / (digest(kFlags + headers + source) + ".so");
  if (!fs::exists(library) && !build(source, library, compilation->log)) {
    return kCompilationFailed;
  }
  keep_text(compilation->text, architecture);
  compilation->binary = std::string(kBinaryStart) + library.string();
  return kSuccess;
}

Status nvrtcGetProgramLogSize(Compilation compilation, std::size_t* size) {
  *size = compilation->log.size() + 1;
  return kSuccess;
}

Status nvrtcGetProgramLog(Compilation compilation, char* log) {
  std::memcpy(log, compilation->log.c_str(), compilation->log.size() + 1);
  return kSuccess;
}

Status nvrtcGetCUBINSize(Compilation compilation, std::size_t* size) {
  *size = compilation->binary.size();
  return kSuccess;
}

Status nvrtcGetCUBIN(Compilation compilation, char* binary) {
  std::ranges::copy(compilation->binary, binary);
  return kSuccess;
}

}  // namespace emulator
