// The tuned CPU backend.
#pragma once

#include "backends/cpu/isa.h"
#include "runtime/backend.h"

namespace lamina::cpu {

/// `isa` is one of `usable_isas()`. With `in_bfloat16`, products may round their operands to that
/// type; it throws `Unsupported` if the processor has no instruction for them.
std::shared_ptr<const Backend> make_backend(Isa isa, bool in_bfloat16 = false);

}  // namespace lamina::cpu
