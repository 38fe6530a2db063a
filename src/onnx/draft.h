// A graph that is still being read.
#pragma once

#include <cstdint>
#include <string>
#include <unordered_map>
#include <vector>

#include "graph/graph.h"

namespace lamina::onnx {

struct Draft {
  /// Adds a value under that name or, if it is taken, under the name and a number.
  ValueId add_value(const std::string& name, Tensor constant = {}) {
    std::string unique = name;
    while (!taken_names.try_emplace(unique, 0).second) {
      unique = name + "_" + std::to_string(++taken_names[name]);
    }
    return graph.add_value(std::move(unique), std::move(constant));
  }

  Graph graph;
  /// For each node, the version of the standard opset that it was written for.
  std::vector<std::int64_t> opsets;
  /// Each with the last number that was put after it.
  std::unordered_map<std::string, int> taken_names;
};

}  // namespace lamina::onnx
