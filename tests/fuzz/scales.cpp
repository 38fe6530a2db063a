// Any text is refused by name, or gives scales that survive being written and read again, and that
// the int16 backend either refuses or runs with.

#include <cstdlib>
#include <fstream>
#include <sstream>

#include "lamina/lamina.h"

namespace {

/// That of the seeds.
const std::string& model() {
  static const std::string bytes = [] {
    const char* path = std::getenv("LAMINA_FUZZ_MODEL");
    std::ostringstream content;
    if (path == nullptr || !(content << std::ifstream(path).rdbuf())) {
      std::fputs("LAMINA_FUZZ_MODEL must name the model that tests/fuzz/seeds.py wrote\n", stderr);
      std::abort();
    }
    return content.str();
  }();
  return bytes;
}

}  // namespace

// NOLINTNEXTLINE(readability-identifier-naming)
extern "C" int LLVMFuzzerTestOneInput(const char* data, std::size_t size) {
  using namespace lamina;
  Options options{.backend = "int16", .threads = 1, .warn = [](std::string_view) {}};
  try {
    options.scales = Scales::from_json({data, size});
  } catch (const InvalidInput&) {
    return 0;
  }
  const std::string text = options.scales.to_json();
  if (Scales::from_json(text).to_json() != text) {
    std::abort();
  }
  try {
    Session::from_bytes(model().data(), model().size(), options).prepare();
  } catch (const InvalidInput&) {
    return 0;
  } catch (const Unsupported&) {
    return 0;
  }
  return 0;
}
