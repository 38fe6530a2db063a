// Deformable convolution in two dimensions, and its gradients.
//
// Each is a matrix product over the samples of a tile of outputs, which are made or spent while
// they are in cache. How a sum is cut up never depends on the number of threads, so neither do its
// bits.
#pragma once

#include "backends/cpu/family.h"
#include "backends/cpu/panels.h"
#include "ops/deform_conv.h"

namespace lamina::cpu {

Area deformable_area();

void lower_deform_conv(Lowering& lowering, const Node& node);
void lower_deform_filter_gradient(Lowering& lowering, const Node& node);
void lower_deform_data_gradients(Lowering& lowering, const Node& node);

/// A weight as the products see it. Groups too narrow to fill a vector are joined: a joined group
/// has the operator's along its diagonal, and zeros elsewhere.
class DeformWeight {
 public:
  /// Half of an element's place in the dense weight, and the operator's group that it belongs to.
  struct Line {
    int64_t offset;
    int64_t group;
  };

  DeformWeight(const DeformSizes& sizes, int64_t lanes);

  /// These take channels as counted through all groups.
  Line output(int64_t channel) const;
  Line input(int64_t channel, int64_t tap) const;

  /// Packs one panel of the matrix whose rows and columns are these lines.
  static void pack(const Panels& panels, int64_t panel, const float* from,
                   FunctionRef<Line(int64_t)> row_of, FunctionRef<Line(int64_t)> column_of,
                   float* to);

  /// After joining.
  int64_t groups;
  int64_t group_inputs;
  int64_t group_outputs;
  int64_t taps;

 private:
  int64_t own_inputs_;
  int64_t own_outputs_;
};

/// Hands out the parts of a thread's scratch, each on a cache line of its own.
class ScratchPlan {
 public:
  template <class T>
  struct Part {
    T* in(const Frame& frame, int thread) const {
      return reinterpret_cast<T*>(frame.scratch<std::byte>(thread) + offset);
    }

    int64_t offset = 0;
  };

  template <class T>
  Part<T> add(int64_t count) {
    const Part<T> part{bytes_};
    bytes_ += round_up(count * static_cast<int64_t>(sizeof(T)), 64);
    return part;
  }

  int64_t bytes() const { return bytes_; }

 private:
  int64_t bytes_ = 0;
};

/// A stride for rows of that many floats, at which they start on cache lines and spread over the
/// cache's sets.
constexpr int64_t spread_stride(int64_t floats) {
  return round_up(floats, 16) | 16;
}

}  // namespace lamina::cpu
