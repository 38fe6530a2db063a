#include "base/elements.h"
#include "support/checks.h"

namespace lamina::test {
namespace {

using testing::ElementsAre;

/// y = gain * (x with one sample of context) + last, which y then becomes.
class StreamTest : public testing::Test {
 protected:
  StreamTest() { m.output(m.node("Neg", {y})); }

  Stream start(const Session& session) const {
    return session.stream({{last, make_tensor<float>({1, 3}, {0, 0, 100})}});
  }

  TestModel m;
  std::string x = m.input(Shape{1, 3});
  std::string gain = m.input(Shape{});
  std::string last = m.input(Shape{1, 3});
  std::string y = m.node("Add", {m.node("Mul", {x, gain}), last});
  Options options{.constants = {{gain, 2}}, .state = {{y, last}}, .context = {{x, 1}}};
  Feeds frame{{x, make_tensor<float>({1, 2}, {1, 2})}};
};

TEST_F(StreamTest, CarriesStateAndContextAfterItsSessionHasGone) {
  Stream stream = start(m.load(options));
  EXPECT_THAT(to_doubles(stream.run(frame)[0]), ElementsAre(0, -2, -104));
  const Named<Tensor> saved = stream.state();
  EXPECT_THAT(to_doubles(saved.at(x)), ElementsAre(2));
  EXPECT_THAT(to_doubles(stream.run(frame)[0]), ElementsAre(-4, -4, -108));

  stream.reset();
  EXPECT_THAT(to_doubles(stream.run(frame)[0]), ElementsAre(0, -2, -104));
  stream.set_state({{x, saved.at(x)}, {last, saved.at(last)}});
  EXPECT_THAT(to_doubles(stream.run(frame)[0]), ElementsAre(-4, -4, -108));
}

TEST_F(StreamTest, RunsAFrameOfEach) {
  const Session session = m.load(options);
  Stream first = start(session);
  Stream second = start(session);
  second.run(frame);
  const std::vector<Named<Tensor>> results = session.run_streams({&first, &second}, {frame, frame});
  EXPECT_THAT(to_doubles(results[0][0]), ElementsAre(0, -2, -104));
  EXPECT_THAT(to_doubles(results[1][0]), ElementsAre(-4, -4, -108));
  EXPECT_THROW(session.run_streams({&first, nullptr}, {frame, frame}), InvalidInput);
}

}  // namespace
}  // namespace lamina::test
