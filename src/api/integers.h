// A session's part in the int16 backend.
#pragma once

#include "lamina/session.h"
#include "runtime/program.h"

namespace lamina {

/// Throws `InvalidInput` for a number that is not finite or not in its bounds, naming it.
void check_scales(const Scales& scales);

/// Adds it, or the backend that calibrates for it, if the options ask for it. Otherwise it refuses
/// the options that only it has.
void add_integer_backend(const Options& options, Target& target);

bool needs_fingerprint(const Options& options);

/// Checks that the scales are this model's, and marks the edges of its cleaned graph.
void prepare_for_integers(Model& model, const Options& options);

}  // namespace lamina
