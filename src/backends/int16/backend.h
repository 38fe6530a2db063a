// The int16 backend: integer arithmetic only, with the same bits on every machine.
#pragma once

#include <optional>

#include "backends/cpu/isa.h"
#include "backends/int16/settings.h"
#include "runtime/backend.h"

namespace lamina::int16 {

/// Without an instruction set, it runs the integer nodes by their definitions, in plain loops.
std::shared_ptr<const Backend> make_backend(Settings settings, std::optional<cpu::Isa> isa);

}  // namespace lamina::int16
