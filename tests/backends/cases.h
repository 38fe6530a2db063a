// The table of operator cases that every backend runs. Each draws a small model from a seed.
#pragma once

#include <ostream>

#include "support/test_model.h"

namespace lamina::test {

struct Case {
  const char* name;
  void (*draw)(TestModel& model);
  /// A kernel of the cpu backend that some of the draws must reach.
  const char* cpu_kernel;
  /// A case that is slow for the reference takes this many times fewer draws.
  int rarity = 1;
  /// Whether it rounds floats that are often exactly halfway between two integers.
  bool rounds_ties = false;
};

inline void PrintTo(const Case& entry, std::ostream* stream) {
  *stream << entry.name;
}

std::vector<Case> convolution_cases();
std::vector<Case> deformable_cases();
std::vector<Case> operator_cases();
std::vector<Case> graph_cases();
std::vector<Case> image_cases();
std::vector<Case> quantized_cases();
std::vector<Case> recurrent_cases();
std::vector<Case> transformer_cases();
std::vector<Case> typed_cases();

/// All of the above.
std::vector<Case> all_cases();

/// Appends a few random elementwise nodes, which read other tensors of all kinds of broadcast.
std::string add_random_epilogue(TestModel& model, std::string value);

}  // namespace lamina::test
