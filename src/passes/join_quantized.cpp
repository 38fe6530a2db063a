#include "passes/quantized.h"

namespace lamina {

void join_quantized(Graph& /*graph*/) {}

}  // namespace lamina
