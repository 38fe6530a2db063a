// One run of a kernel, described: what is baked into its text, what is passed, and what it touches.
#pragma once

#include <string>
#include <vector>

#include "backends/gpu/driver.h"
#include "runtime/layout.h"
#include "runtime/plan.h"

namespace lamina::gpu {

/// Elements in a quad, which is the least that a thread writes.
constexpr int64_t kLanes = 4;

/// For a walk in which no axis runs along the lanes.
constexpr int kNoAxis = -1;

/// A tensor as it lies on the device.
struct Array {
  int64_t start() const { return address.offset / static_cast<int64_t>(size_of(stored)); }
  bool is_real() const { return stored == DType::float32 || stored == DType::float16; }

  /// Whether whole quads can be read along that axis, the last of them perhaps with padding.
  bool has_quads(Sizes shape, int lane_axis) const;

  /// The same from that many elements further on.
  Array advanced(int64_t elements) const;

  Address address;
  DType stored = DType::undefined;
  /// See `Buffer::is_padded`.
  bool is_padded = false;
  Strides strides;
};

/// An epilogue, and its operands with a stride for each axis of the walk.
struct Tail {
  /// Has `head` run first, on these operands. What it gives becomes the result that the rest reads.
  void prepend(const Epilogue& head, const std::vector<Array>& head_operands);

  std::vector<Instruction> code;
  std::vector<Array> operands;
};

/// An argument NAME gives the kernel the parameter NAME_start, in elements, and these macros:
///
///   reading quads     NAME_quad(i)
///   reading elements  NAME_element(i) as it is, NAME_real(i), NAME_index(i), NAME_word(i)
///   writing           NAME_store(i, quad) of reals, NAME_store_elements(i, four), NAME_words(i)
///   any, for CUDA     NAME_buffer, a pointer to the start of its buffer
///
/// Only structure goes into the text. Extents, strides and numbers are parameters, so that another
/// size of image needs no other kernel.
class Call {
 public:
  enum class Use : std::uint8_t { read_quads, read_elements, write, update };

  struct Argument {
    bool is_read_only() const { return use == Use::read_quads || use == Use::read_elements; }

    std::string name;
    Array array;
    Use use;
  };

  struct Parameter {
    std::string name;
    bool is_real = false;
    /// A list, even of one.
    bool is_list = false;
    std::vector<int32_t> words;
  };

  /// `name` is that of a file in kernels/.
  explicit Call(std::string_view name, int group_threads = 64)
      : kernel(name), threads(group_threads) {}

  void define(std::string_view name, int64_t value) { numbers.emplace_back(name, value); }
  void define(std::string_view name, std::string_view text);

  void pass(std::string name, int64_t value);
  void pass(std::string name, Sizes values);
  void pass_real(std::string name, float value);
  void pass_reals(std::string name, std::span<const float> values);

  void bind(std::string name, Array array, Use use);

  /// Sets the space in which the arguments below have a position. LOCATE(i) goes to the i-th
  /// combination of `row_axes`, and LOCATE_BATCH(i) to that of `batch_axes`; the last axis of each
  /// is the fastest. It also passes `rows`, `row_quads` and `last_lane`.
  void walk(Shape shape, Order row_axes, int lane_axis, std::optional<Order> batch_axes = {});

  /// For a kernel that reads the position `at[]` itself. Gives the number of axes that it then has,
  /// of which the last ones may be fillers of size one.
  int keep_axes_apart();

  /// Gives NAME_offset, the element at the current position in lane 0, and NAME_lane_stride.
  void follow(std::string name, Strides strides, int64_t start = 0);
  void bind_and_follow(const std::string& name, const Array& array, Use use);

  /// Also gives NAME_load(offset, column): four lanes as reals, from any layout.
  void load(const std::string& name, const Array& array);

  /// Gives EMIT(column, quad), which applies the tail and stores the result in `y`.
  /// See `write_epilogue` for its parts.
  void emit(const Array& y, const Tail& tail);

  /// A thread for each quad of the walk's rows, as FIND_QUAD expects.
  void launch_for_quads() { launch_for_quads(walked_rows()); }
  void launch_for_quads(int64_t rows);
  void launch(int64_t thread_count) { groups = divide_up(thread_count, threads); }

  int64_t walked_rows() const { return extent(shape_, row_axes_); }
  int64_t walked_lanes() const { return lane_axis_ == kNoAxis ? 1 : shape_[lane_axis_]; }

  /// Turns the walk into parameters and macros. Nothing may follow it afterwards.
  void close_walk();

  std::string_view kernel;
  int threads;
  int64_t groups = 1;
  /// The size of `scratch`, the group's shared memory.
  int shared_quads = 0;
  std::vector<std::pair<std::string_view, int64_t>> numbers;
  /// Generated macros and functions.
  std::string text;
  /// Declarations for the start of the kernel's body.
  std::string locals;
  std::vector<Parameter> parameters;
  std::vector<Argument> arguments;

 private:
  struct Follower {
    std::string name;
    Strides strides;
    /// For one that is no argument.
    std::optional<int64_t> start;
  };

  /// The axes that are left when those that all followers step through evenly are joined.
  std::vector<std::pair<int64_t, int>> joined(const Order& axes, size_t least) const;

  Shape shape_;
  Order row_axes_;
  std::optional<Order> batch_axes_;
  int lane_axis_ = kNoAxis;
  bool is_walking_ = false;
  bool keeps_axes_ = false;
  bool transposes_ = false;
  std::vector<Follower> followers_;
};

}  // namespace lamina::gpu
