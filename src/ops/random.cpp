#include "ops/random.h"

namespace lamina {

void seed_random_operators(Graph& /*graph*/, std::uint64_t /*seed*/) {}

}  // namespace lamina
