// A node's epilogue, bound to the layout of its result.
#pragma once

#include "backends/cpu/lowering.h"
#include "backends/cpu/tasks.h"

namespace lamina::cpu {

/// A result seen as planes of rows of columns. Rows are counted through all the planes.
struct Grid {
  /// An image's: a plane for each of the batch, a row for each pixel, a column for each channel.
  static Grid of_pixels(const Shape& shape);

  Axes planes() const { return Axes(order).first(first_row_axis); }
  Axes rows() const { return Axes(order).first(first_column_axis).subspan(first_row_axis); }
  Axes columns() const { return Axes(order).subspan(first_column_axis); }

  /// Whether a tensor at these strides can be read as a `Stream` in each plane.
  bool admits(Sizes strides) const;

  /// Dense strides, in the grid's order, for a shape that broadcasts into it.
  Strides strides_for(Sizes operand) const;

  Shape shape;
  Order order;
  /// Places in `order`.
  size_t first_row_axis = 0;
  size_t first_column_axis = 0;
};

/// Does bias, residual and clamp in registers if the epilogue starts so, and interprets the rest.
class Finisher {
 public:
  /// The first part, for a block that starts at the result's first element.
  Finish in_registers(const Frame& frame) const;

  /// Leaves the residual to the caller if it is kept in bfloat16.
  std::optional<Pixels> take_narrow_residual(const Lowering& lowering);

  bool has_rest() const { return !routine_.code.empty(); }

  /// Runs the rest over a block whose rows are `row_step` apart, from the given row and column on.
  void run_rest(const Frame& frame, Block block, int64_t row, int64_t column,
                int64_t row_step = 1) const;

 private:
  friend class FinisherBuilder;

  struct Operand {
    Address address;
    Walk planes;
    int64_t row_stride = 0;
    int64_t column_stride = 0;
    /// Set if one stride leads through the rows of all planes.
    std::optional<int64_t> uniform_row_stride;
  };

  std::optional<Operand> bias_;
  std::optional<Operand> residual_;
  Finish bounds_;
  Routine routine_;
  std::vector<Operand> operands_;
  int64_t plane_rows_ = 1;
  decltype(Kernels::interpret) interpret_ = nullptr;
};

/// Joins an operator's own last steps, such as adding a bias, to its node's epilogue.
class FinisherBuilder {
 public:
  FinisherBuilder(Lowering& lowering, StepBuilder& step, Grid grid)
      : lowering_(lowering), step_(step), grid_(std::move(grid)) {}

  /// A value that broadcasts into the result. It is copied if its layout does not suit.
  Source operand(ValueId id);

  /// A vector that lies along one axis of the result.
  Source operand_along(ValueId id, size_t axis);

  /// Any floats, at strides that the grid admits.
  Source operand_at(Address address, const Strides& strides);

  /// Makes `function(result, b)` the result.
  void then(Function function, Source b) { result_ = code_.emit(function, result_, b); }

  Source scaled(Source source, float factor) {
    return factor == 1 ? source : code_.emit(Function::multiply, source, Source::immediate(factor));
  }

  /// Makes another source the result, for a kernel that has written nothing itself.
  void start_from(Source source) { result_ = source; }

  /// `use_registers` says whether the kernel applies a `Finish`.
  Finisher finish(const Epilogue& epilogue, bool use_registers) &&;

 private:
  /// For an operand that varies along only some of the axes that make a row or a column.
  Source written_out(ValueId id, const Placement& stretched);
  void append(const Epilogue& epilogue);
  bool move_to_registers(const Instruction& instruction);

  Lowering& lowering_;
  StepBuilder& step_;
  Grid grid_;
  Epilogue code_;
  Source result_ = Source::result();
  Finisher finisher_;
};

}  // namespace lamina::cpu
