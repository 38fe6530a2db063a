// How files of kernels tell the backend what they run.
#pragma once

#include "backends/cpu/lowering.h"

namespace lamina::cpu {

struct Family {
  /// No node may belong to two.
  bool (*includes)(const Node&);
  bool (*takes)(const Node&, const Facts&);
  void (*lower)(Lowering&, const Node&);
  /// Whether its kernels apply an epilogue to what they compute.
  bool is_producer = false;
};

template <class... Operators>
bool is_one_of(const Node& node) {
  return ((operator_as<Operators>(node) != nullptr) || ...);
}

inline bool takes_all(const Node& /*node*/, const Facts& /*facts*/) {
  return true;
}

/// The families for one kind of model, and the fusions that lead to them.
struct Area {
  std::vector<Family> families;
  /// These see the file's own elementwise nodes.
  std::vector<Pass> before_epilogues;
  std::vector<Pass> after_epilogues;
};

Area quantized_area();
Area recurrent_area();
Area transformer_area();

}  // namespace lamina::cpu
