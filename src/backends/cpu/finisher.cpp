#include "backends/cpu/finisher.h"

#include <algorithm>
#include <cmath>

#include "backends/cpu/routine.h"

namespace lamina::cpu {
namespace {

/// Whether only the first instruction reads the result, so that it may be overwritten.
bool first_consumes_result(const std::vector<Instruction>& code) {
  return !code.empty() && std::none_of(code.begin() + 1, code.end(), [](const Instruction& later) {
    return std::ranges::count(later.arguments, Source::result()) > 0;
  });
}

/// Removes the first instruction, whose value has become the result.
void drop_first(std::vector<Instruction>& code) {
  code.erase(code.begin());
  for (Instruction& instruction : code) {
    for (Source& source : instruction.arguments) {
      if (source.kind == Source::Kind::instruction) {
        source = source.index == 0 ? Source::result() : Source::instruction(source.index - 1);
      }
    }
  }
}

}  // namespace

Grid Grid::of_pixels(const Shape& shape) {
  return {shape, channels_last(shape.size()), 1, shape.size() - 1};
}

bool Grid::admits(Sizes strides) const {
  const int64_t column_stride = joint_stride(shape, strides, columns()).value_or(-1);
  return joint_stride(shape, strides, rows()) && (column_stride == 0 || column_stride == 1);
}

Strides Grid::strides_for(Sizes operand) const {
  Shape aligned(shape.size() - operand.size(), 1);
  aligned.insert(aligned.end(), operand.begin(), operand.end());
  const Strides strides = strides_in(aligned, order);
  return {strides.end() - std::ssize(operand), strides.end()};
}

Finish Finisher::in_registers(const Frame& frame) const {
  Finish finish = bounds_;
  if (bias_) {
    finish.bias = frame.at<const float>(bias_->address);
  }
  if (residual_) {
    finish.residual = frame.at<const float>(residual_->address);
    finish.residual_stride = *residual_->uniform_row_stride;
  }
  return finish;
}

std::optional<Pixels> Finisher::take_narrow_residual(const Lowering& lowering) {
  if (!residual_ || !lowering.is_narrow(residual_->address)) {
    return std::nullopt;
  }
  const Pixels taken{residual_->address, *residual_->uniform_row_stride};
  residual_.reset();
  return taken;
}

void Finisher::run_rest(const Frame& frame, Block block, int64_t row, int64_t column,
                        int64_t row_step) const {
  if (!has_rest()) {
    return;
  }
  std::array<Stream, Routine::kMostOperands> streams;
  for (int64_t rows_left = block.rows; rows_left > 0; rows_left -= block.rows) {
    const int64_t plane = row / plane_rows_;
    const int64_t plane_row = row % plane_rows_;
    block.rows = std::min(rows_left, divide_up(plane_rows_ - plane_row, row_step));
    for (size_t index = 0; index < operands_.size(); ++index) {
      const Operand& operand = operands_[index];
      streams[index] = {frame.at<const float>(operand.address) + operand.planes.offset(plane) +
                            plane_row * operand.row_stride + column * operand.column_stride,
                        operand.row_stride * row_step, operand.column_stride};
    }
    interpret_(routine_, block, streams.data());
    block.data += block.rows * block.stride;
    row += block.rows * row_step;
  }
}

Source FinisherBuilder::operand_at(Address address, const Strides& strides) {
  const Shape& shape = grid_.shape;
  finisher_.operands_.push_back(
      {address, Walk(shape, strides, grid_.planes()),
       *joint_stride(shape, strides, grid_.rows(), 0),
       *joint_stride(shape, strides, grid_.columns()),
       joint_stride(shape, strides, Axes(grid_.order).first(grid_.first_column_axis), 0)});
  return Source::operand(finisher_.operands_.size() - 1);
}

Source FinisherBuilder::written_out(ValueId id, const Placement& stretched) {
  PlanBuilder& builder = lowering_.builder;
  const Placement full{builder.temporary(element_count(grid_.shape) * sizeof(float)),
                       strides_in(grid_.shape, grid_.order)};
  builder.add_copy(id, grid_.shape, stretched, full);
  return operand_at(step_.use(full.address), full.strides);
}

Source FinisherBuilder::operand_along(ValueId id, size_t axis) {
  const Placement placement = lowering_.builder.dense(id);
  Strides strides(grid_.shape.size(), 0);
  strides[axis] = 1;
  return grid_.admits(strides) ? operand_at(step_.read(id, placement), strides)
                               : written_out(id, {placement.address, strides});
}

Source FinisherBuilder::operand(ValueId id) {
  const Shape& shape = lowering_.fact(id).shape;
  const auto stretched = [&](Sizes strides) {
    return broadcast_strides(shape, strides, grid_.shape);
  };
  const Placement written = lowering_.builder.placement(id);
  const Strides as_written = stretched(written.strides);
  if (grid_.admits(as_written)) {
    return operand_at(step_.read(id, written), as_written);
  }
  const auto suits = [&](const Strides& strides) { return grid_.admits(stretched(strides)); };
  const Strides reordered = grid_.strides_for(shape);
  if (!suits(reordered)) {
    return written_out(id, {written.address, as_written});
  }
  const Placement placement = lowering_.builder.laid_out(id, suits, reordered);
  return operand_at(step_.read(id, placement), stretched(placement.strides));
}

void FinisherBuilder::append(const Epilogue& epilogue) {
  std::vector<Source> operands;
  operands.reserve(epilogue.operands.size());
  for (const ValueId id : epilogue.operands) {
    operands.push_back(operand(id));
  }
  const size_t base = code_.code.size();
  for (Instruction instruction : epilogue.code) {
    for (Source& source : instruction.arguments) {
      if (source.kind == Source::Kind::result) {
        source = result_;
      } else if (source.kind == Source::Kind::instruction) {
        source = Source::instruction(base + source.index);
      } else if (source.kind == Source::Kind::operand) {
        source = operands[source.index];
      }
    }
    code_.code.push_back(instruction);
  }
}

bool FinisherBuilder::move_to_registers(const Instruction& instruction) {
  auto [a, b, c] = instruction.arguments;
  if (instruction.function == Function::add && b == Source::result()) {
    std::swap(a, b);
  }
  Finish& bounds = finisher_.bounds_;
  if (a != Source::result() || bounds.clamps) {
    return false;
  }
  if (instruction.function == Function::add && b.kind == Source::Kind::operand) {
    const Finisher::Operand& addend = finisher_.operands_[b.index];
    auto& slot =
        addend.uniform_row_stride == 0 && !finisher_.bias_ ? finisher_.bias_ : finisher_.residual_;
    if (slot || addend.column_stride != 1 || !addend.uniform_row_stride) {
      return false;
    }
    slot = addend;
    return true;
  }
  const auto is_bound = [](Source source) {
    return source.kind == Source::Kind::immediate && !std::isnan(source.value);
  };
  if (instruction.function == Function::relu) {
    bounds = {.clamps = true, .low = 0};
  } else if (instruction.function == Function::clip && is_bound(b) && is_bound(c)) {
    bounds = {.clamps = true, .low = b.value, .high = c.value};
  }
  return bounds.clamps;
}

Finisher FinisherBuilder::finish(const Epilogue& epilogue, bool use_registers) && {
  append(epilogue);
  while (use_registers && first_consumes_result(code_.code) && move_to_registers(code_.code[0])) {
    drop_first(code_.code);
  }
  // The interpreter is given only the operands that it still reads.
  std::vector<Finisher::Operand> read;
  std::map<int, size_t> places;
  for (Instruction& instruction : code_.code) {
    for (Source& source : instruction.arguments) {
      if (source.kind == Source::Kind::operand) {
        if (places.try_emplace(source.index, read.size()).second) {
          read.push_back(finisher_.operands_[source.index]);
        }
        source = Source::operand(places[source.index]);
      }
    }
  }
  finisher_.operands_ = std::move(read);
  finisher_.routine_ = make_routine(code_, static_cast<int>(places.size()));
  finisher_.plane_rows_ = extent(grid_.shape, grid_.rows());
  finisher_.interpret_ = lowering_.kernels.interpret;
  return std::move(finisher_);
}

}  // namespace lamina::cpu
