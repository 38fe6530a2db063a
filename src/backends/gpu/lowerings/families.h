// How the files of this folder tell the backend what they run.
#pragma once

#include "backends/gpu/lowering.h"
#include "ops/geometry.h"

namespace lamina::gpu {

struct Family {
  /// No node may belong to two.
  bool (*includes)(const Node&);
  bool (*takes)(const Node&, const Facts&);
  void (*lower)(Lowering&, const Node&);
  /// Whether its kernels apply an epilogue to what they compute.
  bool is_producer = false;
};

std::vector<Family> convolution_families();
std::vector<Family> deform_families();
std::vector<Family> elementwise_families();
std::vector<Family> fold_families();
std::vector<Family> image_families();
std::vector<Family> matmul_families();
std::vector<Family> movement_families();
std::vector<Family> pool_families();
std::vector<Family> resize_families();
std::vector<Family> selection_families();

/// Mesa's software drivers silently end a thread's loops after 65,535 trips in all, and a phone's
/// driver ends a kernel that takes too long. No thread is given more than this.
constexpr int64_t kMostTrips = 60'000;

/// Whether loops of these lengths, each inside the one before, stay within that. Leaving one is a
/// trip.
inline bool are_few_trips(std::initializer_list<int64_t> lengths) {
  double entries = 1;
  double trips = 0;
  for (const int64_t length : lengths) {
    trips += entries * static_cast<double>(length + 1);
    entries *= static_cast<double>(length);
  }
  return trips <= kMostTrips;
}

template <class... Operators>
bool is_one_of(const Node& node) {
  return ((operator_as<Operators>(node) != nullptr) || ...);
}

inline bool takes_all(const Node& /*node*/, const Facts& /*facts*/) {
  return true;
}

/// Whether the node's first input, and so for most all of them, is float32.
inline bool takes_floats(const Node& node, const Facts& facts) {
  return facts[node.inputs[0]].dtype == DType::float32;
}

/// Passes what window.kernel needs for a window over x.
void pass_window(Call& call, const Geometry& geometry, const Array& x);

/// The array of one value for each channel, with a stride for each axis of a tensor of that rank.
Array by_channel(Array array, std::size_t rank);

}  // namespace lamina::gpu
