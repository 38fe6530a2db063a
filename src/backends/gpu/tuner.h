// Choosing among a kernel's tile sizes.
#pragma once

#include "backends/gpu/lowering.h"

namespace lamina::gpu {

struct TileChoice {
  /// The kind of layer. It leaves out the size of the image, so that a new one compiles nothing.
  std::string layer;
  /// The tiles that the layer and the device allow. The first is the best guess.
  std::vector<std::string_view> tiles;
  FunctionRef<Call(std::string_view tile)> make_call;
  /// The one that the others are checked against.
  std::string_view standard = tiles.front();
};

/// Adds the call with the tile that is forced, remembered, or timed now if the session tunes, or
/// else the best guess. Gives that tile's name.
///
/// Tuning runs each tile on made-up numbers. One whose results are not those of the standard is
/// dropped with a warning.
std::string_view add_tiled(Lowering& lowering, StepWriter& step, const TileChoice& choice);

}  // namespace lamina::gpu
