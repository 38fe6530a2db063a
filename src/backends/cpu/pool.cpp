// MaxPool and AveragePool.

#include "ops/pool.h"

#include "backends/cpu/taps.h"
#include "backends/cpu/window_walk.h"

namespace lamina::cpu {

bool takes_pool(const Node& node, const Facts& facts) {
  if (!is_plain_float(node, facts)) {
    return false;
  }
  // The kernel visits each row of the window, padding too, and no weight bounds their number.
  constexpr int64_t kMostRows = 1 << 16;
  const Geometry geometry = operator_as<Pool>(node)->geometry(ArgumentList(facts, node.inputs));
  return geometry.depth().kernel <= kMostRows / geometry.height().kernel;
}

void lower_pool(Lowering& lowering, const Node& node) {
  StepBuilder step = lowering.start(node);
  const Pool& op = *operator_as<Pool>(node);
  const Geometry geometry = op.geometry(lowering.arguments(node));
  const WindowWalk walk(lowering, step, node, geometry);
  if (op.kind == Pool::Kind::maximum) {
    step.finish("max_pool", flushing([walk, pool = lowering.kernels.max_pool](const Frame& frame) {
                  walk(frame,
                       [&](const WindowLine& line, const WindowWalk::Place&) { pool(line); });
                }));
    return;
  }
  const auto counted = [padding = op.count_include_pad](const WindowAxis& axis, int64_t output) {
    return padding ? padded_taps(axis, output) : taps_within(axis, output, 0, axis.input).count();
  };
  step.finish("average_pool", flushing([=, padding = op.count_include_pad,
                                        pool = lowering.kernels.average_pool](const Frame& frame) {
                walk(frame, [&](const WindowLine& line, const WindowWalk::Place& place) {
                  pool(line,
                       counted(geometry.depth(), place.z) * counted(geometry.height(), place.y),
                       padding);
                });
              }));
}

}  // namespace lamina::cpu
