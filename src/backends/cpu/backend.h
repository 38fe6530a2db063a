// The tuned CPU backend.
#pragma once

#include "backends/cpu/isa.h"
#include "runtime/backend.h"

namespace lamina::cpu {

/// `isa` is one of `usable_isas()`.
std::shared_ptr<const Backend> make_backend(Isa isa);

}  // namespace lamina::cpu
