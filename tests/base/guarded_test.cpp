#include "base/guarded.h"

#include <gmock/gmock.h>
#include <sys/wait.h>
#include <unistd.h>

#include <latch>
#include <thread>

#include "lamina/error.h"

namespace lamina {
namespace {

TEST(Guarded, AForkedChildKeepsWhatWasAtRestAndDropsWhatWasInUse) {
  const Guarded<std::vector<int>> at_rest;
  const Guarded<std::vector<int>> in_use;
  at_rest.lock()->push_back(1);
  std::latch locked(1);
  std::latch forked(1);
  const std::jthread holder([&] {
    const auto access = in_use.lock();
    access->push_back(2);
    locked.count_down();
    forked.wait();
  });
  locked.wait();
  const pid_t child = fork();
  if (child == 0) {
    alarm(60);
    _exit(at_rest.lock()->size() == 1 && in_use.lock()->empty() ? 0 : 1);
  }
  forked.count_down();
  int status = -1;
  waitpid(child, &status, 0);
  EXPECT_EQ(status, 0);
  EXPECT_THAT(*in_use.lock(), testing::ElementsAre(2));
}

TEST(Guarded, RefusesTheThreadThatHoldsIt) {
  const Guarded<std::vector<int>> number;
  const auto access = number.lock();
  EXPECT_THROW(number.lock(), Error);
}

}  // namespace
}  // namespace lamina
