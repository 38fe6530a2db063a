// Every backend and instruction set that can run here, for tests that run on all of them.
#pragma once

#include <algorithm>
#include <iterator>
#include <ostream>
#include <string>
#include <vector>

#include "backends/cpu/isa.h"
#include "base/os.h"
#include "lamina/session.h"

namespace lamina::test {

struct TestTarget {
  std::string name() const {
    return backend + "_" + (is_gpu() ? precision : isa.empty() ? "uncapped" : isa);
  }
  bool is_gpu() const { return backend != "cpu"; }
  Options options() const {
    return {.backend = backend, .precision = precision, .fallback = false};
  }

  /// What a step may be off by, as a relative L2 error.
  double tolerance() const { return precision == "f32" ? 1e-4 : 5e-3; }

  std::string backend;
  /// For `LAMINA_ISA`.
  std::string isa;
  std::string precision = "f32";
};

inline void PrintTo(const TestTarget& target, std::ostream* stream) {
  *stream << target.name();
}

/// Those of the processor.
inline std::vector<TestTarget> all_targets() {
  std::vector<TestTarget> targets;
  for (const cpu::Isa isa : cpu::usable_isas()) {
    targets.push_back({"cpu", std::string(cpu::name_of(isa))});
  }
  return targets;
}

/// `LAMINA_ISA=avx2` turns AVX-VNNI off, so only a target without a cap reaches it.
inline std::vector<TestTarget> avx_vnni_targets() {
  if (cpu::usable_isas().back() == cpu::Isa::avx2 && cpu::has_vnni(cpu::Isa::avx2)) {
    return {{"cpu", ""}};
  }
  return {};
}

/// For kernels that multiply integers.
inline std::vector<TestTarget> integer_targets() {
  std::vector<TestTarget> targets = all_targets();
  std::ranges::copy(avx_vnni_targets(), std::back_inserter(targets));
  return targets;
}

inline std::vector<TestTarget> gpu_targets(std::initializer_list<const char*> precisions = {
                                               "f32", "f16"}) {
  std::vector<TestTarget> targets;
  for (const char* backend : {"gles", "opencl", "vulkan", "cuda"}) {
    for (const char* precision : precisions) {
      targets.push_back({backend, "", precision});
    }
  }
  return targets;
}

/// Compiling a GPU's kernel takes a good part of a second, so the usual tests take a sample, which
/// differs from one target to the next. `LAMINA_TEST_GPU=whole` takes everything.
inline bool takes_whole_gpu_grids() {
  return os::environment("LAMINA_TEST_GPU") == "whole";
}

/// Its place among the targets of its kind.
inline int number_of(const TestTarget& target) {
  const std::vector<TestTarget> targets = target.is_gpu() ? gpu_targets() : all_targets();
  return static_cast<int>(std::ranges::find(targets, target.name(), &TestTarget::name) -
                          targets.begin());
}

/// Whether the item with that number is among the one in `stride` that a GPU takes.
inline bool is_sampled(const TestTarget& target, std::size_t item, std::size_t stride) {
  return !target.is_gpu() || takes_whole_gpu_grids() || (item + number_of(target)) % stride == 0;
}

}  // namespace lamina::test
