#include "backends/cpu/line_inputs.h"

namespace lamina::cpu {
namespace {

/// Enough to make a call's own cost small, and its last vector's waste.
constexpr int64_t kRunFloats = 512;

}  // namespace

LineInputs::LineInputs(Lowering& lowering, StepBuilder& step, const ConvProblem& problem,
                       const LineScheme& scheme)
    : scheme_(scheme),
      transform_(toom_cook_kernels(lowering.kernels.isa, scheme.points).input),
      pad_mode_(problem.op.pad_mode),
      slope_(problem.input_slope),
      channels_(problem.group_inputs()),
      pitch_(pitches_of(scheme.window, &WindowAxis::input)),
      input_(lowering.read_pixels(step, problem.data)),
      run_(scheme.shares_pixels && input_.stride == channels_ ? divide_up(kRunFloats, channels_)
                                                              : 1),
      zeros_(lowering.zeros(step, run_ * channels_ * sizeof(float))) {}

std::optional<TileProducts::Overlap> LineInputs::overlap() const {
  if (!scheme_.shares_pixels) {
    return std::nullopt;
  }
  const WindowAxis& width = scheme_.window.width();
  return {{.taps = scheme_.all_strands() / width.kernel,
           .step = width.stride * channels_,
           .line_tiles = width.output}};
}

void LineInputs::operator()(const Frame& frame, const TileProducts::Inputs& block) const {
  if (scheme_.shares_pixels) {
    transform_shared(frame, block);
    return;
  }
  scheme_.for_each_tile(block.tiles, [&](int64_t index, const LineScheme::Tile& tile) {
    transform_tile(frame, block.group, tile, block.to + index * block.tile_stride,
                   block.position_stride);
  });
}

int64_t LineInputs::source(int64_t axis, const LineCell& cell, int64_t tap) const {
  const WindowAxis& along = scheme_.window.axes[axis];
  return source_index(along.position(cell[axis], tap), along.input, pad_mode_) * pitch_[axis];
}

bool LineInputs::is_inside(int64_t first) const {
  const WindowAxis& axis = scheme_.line();
  const int64_t last = axis.position(first, scheme_.strands - 1) +
                       (scheme_.points - 1) * scheme_.spacing * axis.stride;
  return axis.position(first, 0) >= 0 &&
         last <= std::min(axis.input - 1, axis.position(axis.output - 1, axis.kernel - 1));
}

LineInputs::Sources LineInputs::sources(const float* line, int64_t first, int64_t strand,
                                        const float* zeros) const {
  const WindowAxis& axis = scheme_.line();
  const int64_t step = scheme_.spacing * axis.stride;
  const int64_t pitch = pitch_[scheme_.axis] * input_.stride;
  int64_t position = axis.position(first, strand);
  Sources found;
  if (line != nullptr && is_inside(first)) {
    for (int64_t index = 0; index < scheme_.points; ++index, position += step) {
      found[index] = line + position * pitch;
    }
    return found;
  }
  // What lies beyond this reaches no output that is kept, but would add rounding error.
  const int64_t last_read = axis.position(axis.output - 1, axis.kernel - 1);
  for (int64_t index = 0; index < scheme_.points; ++index, position += step) {
    const int64_t at = line != nullptr && position <= last_read
                           ? source_index(position, axis.input, pad_mode_)
                           : -1;
    found[index] = at < 0 ? zeros : line + at * pitch;
  }
  return found;
}

const float* LineInputs::image(const Frame& frame, int64_t group, int64_t index) const {
  return frame.at<const float>(input_.address) + group * channels_ +
         index * scheme_.window.input_pixels() * input_.stride;
}

void LineInputs::transform_tile(const Frame& frame, int64_t group, const LineScheme::Tile& tile,
                                float* to, int64_t position_stride) const {
  const auto [outer_axis, inner_axis] = scheme_.others;
  const int64_t first = tile.cell[scheme_.axis];
  const bool strands_adjoin =
      scheme_.line().dilation * pitch_[scheme_.axis] * input_.stride == channels_ &&
      is_inside(first);
  for (int64_t outer = 0; outer < scheme_.window.axes[outer_axis].kernel; ++outer) {
    for (int64_t inner = 0; inner < scheme_.window.axes[inner_axis].kernel; ++inner) {
      const int64_t a = source(outer_axis, tile.cell, outer);
      const int64_t b = source(inner_axis, tile.cell, inner);
      const float* line =
          (a | b) < 0 ? nullptr : image(frame, group, tile.image) + (a + b) * input_.stride;
      const int64_t joined = strands_adjoin && line != nullptr ? scheme_.strands : 1;
      for (int64_t strand = 0; strand < scheme_.strands; strand += joined) {
        transform_(sources(line, first, strand, frame.at<const float>(zeros_)).data(),
                   joined * channels_, slope_, to, position_stride);
        to += joined * channels_;
      }
    }
  }
}

void LineInputs::transform_pixels(const Frame& frame, const Sources& lines, int64_t x,
                                  int64_t count, float* to, int64_t position_stride) const {
  const int64_t width = scheme_.window.width().input;
  for (const int64_t end = x + count; x < end; x += count, to += count * channels_) {
    count = x < 0 || x >= width ? 1 : std::min({end - x, width - x, run_});
    const int64_t at = source_index(x, width, pad_mode_);
    Sources pixels;
    for (int64_t index = 0; index < scheme_.points; ++index) {
      pixels[index] = at < 0 || lines[index] == nullptr ? frame.at<const float>(zeros_)
                                                        : lines[index] + at * input_.stride;
    }
    transform_(pixels.data(), count * channels_, slope_, to, position_stride);
  }
}

/// All is written in order, since a last vector reaches into what follows.
void LineInputs::transform_shared(const Frame& frame, const TileProducts::Inputs& block) const {
  const WindowAxis& width = scheme_.window.width();
  const int64_t outer_axis = scheme_.others[0];
  float* to = block.to;
  scheme_.for_each_tile(block.tiles, [&](int64_t index, const LineScheme::Tile& tile) {
    if (index > 0 && tile.cell[2] > 0) {
      return;
    }
    const int64_t tiles = std::min(width.output - tile.cell[2], block.tiles.count - index);
    const int64_t pixels = (tiles - 1) * width.stride + width.kernel;
    const float** rows = block.rows + index;
    for (int64_t outer = 0; outer < scheme_.window.axes[outer_axis].kernel; ++outer) {
      const int64_t at = source(outer_axis, tile.cell, outer);
      const float* line =
          at < 0 ? nullptr : image(frame, block.group, tile.image) + at * input_.stride;
      for (int64_t strand = 0; strand < scheme_.strands; ++strand) {
        transform_pixels(frame, sources(line, tile.cell[scheme_.axis], strand, nullptr),
                         width.position(tile.cell[2], 0), pixels, to, block.position_stride);
        for (int64_t row = 0; row < tiles; ++row) {
          rows[row] = to + row * width.stride * channels_;
        }
        rows += block.tiles.count;
        to += pixels * channels_;
      }
    }
  });
}

}  // namespace lamina::cpu
