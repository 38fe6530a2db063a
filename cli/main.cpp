#include <CLI/CLI.hpp>

#include "lamina/lamina.h"

int main(int argc, char** argv) {
  CLI::App app("Runs ONNX models.", "lamina");
  app.set_version_flag("--version", "lamina " + std::string(lamina::version()));
  CLI11_PARSE(app, argc, argv);
}
