// Unless they are told of one, the tests use no cache of kernels: they leave the user's alone, and
// no tile that was tuned there changes their plans.

#include <gtest/gtest.h>

#include <cstdlib>

namespace lamina::test {
namespace {

class WithoutCache final : public testing::Environment {
 public:
  void SetUp() override { setenv("LAMINA_CACHE_DIR", "none", 0); }
};

// GoogleTest owns it.
[[maybe_unused]] const auto* const kWithoutCache =
    testing::AddGlobalTestEnvironment(std::make_unique<WithoutCache>().release());

}  // namespace
}  // namespace lamina::test
