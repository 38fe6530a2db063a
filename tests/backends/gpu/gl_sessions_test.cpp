// Runs from the caller's texture to another, in the caller's context.

#include "backends/gpu/gl_host.h"
#include "base/elements.h"
#include "support/checks.h"

namespace lamina::test {
namespace {

using testing::HasSubstr;
using testing::ThrowsMessage;

TensorView view_of(const Texture& texture) {
  return TensorView::texture(texture.name, texture.width, texture.height, texture.dtype);
}

class GlSessions : public testing::Test {
 protected:
  GlSessions() {
    m.output(y);
    options.images.add(x, {.format = "rgba"});
  }

  Tensor texels(DType dtype, float high) {
    const Tensor result(dtype, {1, 5, 13, 4});
    store(to_doubles(m.uniform(result.shape(), 0, high)), result);
    return result;
  }

  const HostContext context;
  TestModel m;
  const std::string x = m.input(Shape{1, 3, 5, 13});
  const std::string y = m.node("Mul", {x, m.scalar(0.5F)});
  Options options{.backend = "gles", .fallback = false, .borrow_gl_context = true};
};

TEST_F(GlSessions, ATextureOfFloatsKeepsItsFinerLevels) {
  const Tensor halves = texels(DType::float16, 2);
  const Texture camera = HostContext::make_texture(DType::float16, true, halves.data());
  const std::vector<double> given = to_doubles(halves);
  const std::vector<double> got = to_doubles(m.load(options).run({{x, view_of(camera)}})[0]);
  for (int index = 0; index < 3 * HostContext::kTexels; ++index) {
    EXPECT_NEAR(got[index],
                given[index % HostContext::kTexels * 4 + index / HostContext::kTexels] * 127.5,
                1e-4);
  }
}

TEST_F(GlSessions, OneRunsScreenIsTheNextOnesCamera) {
  options.images.add(y, {.format = "rgba"});
  const Tensor bytes = texels(DType::uint8, 256);
  const Texture camera = HostContext::make_texture(DType::uint8, false, bytes.data());
  const Session cpu = m.load({.images = options.images});
  const Tensor wanted = cpu.run({{x, cpu.run({{x, bytes}})[0]}})[0];
  const Session session = m.load(options);
  Runner runner = session.prepare({{x, bytes.shape()}});
  for (const DType dtype : {DType::uint8, DType::float16}) {
    const Texture screen = HostContext::make_texture(dtype, true, nullptr);
    EXPECT_EQ(runner.run({{x, view_of(camera)}}, {{y, view_of(screen)}})[0].place(),
              Place::texture);
    const std::vector<double> got = to_doubles(runner.run({{x, view_of(screen)}})[0].copy());
    // A half is a little off the level that it stands for, which decides a tie another way.
    EXPECT_THAT(got, testing::Pointwise(testing::DoubleNear(dtype == DType::uint8 ? 0 : 1),
                                        to_doubles(wanted)));
  }
}

TEST_F(GlSessions, ATextureThatCannotServeIsRefused) {
  const TensorView camera = view_of(HostContext::make_texture(DType::uint8, true, nullptr));
  const auto refuses = [&](const Options& chosen, const char* reason,
                           const Named<TensorView>& out = {}) {
    EXPECT_THAT([&] { m.load(chosen).prepare({{x, camera.shape()}}).run({{x, camera}}, out); },
                ThrowsMessage<InvalidInput>(HasSubstr(reason)));
  };
  refuses({.images = options.images}, "needs the gles backend with borrow_gl_context");
  refuses({.backend = "gles", .images = options.images}, "borrow_gl_context");
  refuses({.backend = "vulkan", .borrow_gl_context = true}, "needs the gles backend");
  refuses(options, "must be in images", {{y, camera}});
  options.images.add(y, {.format = "rgba"});
  refuses(options, "its texture is [1,4,13,4]", {{y, TensorView::texture(1, 13, 4)}});
}

}  // namespace
}  // namespace lamina::test
