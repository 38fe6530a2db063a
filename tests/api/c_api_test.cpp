#include "lamina/c_api.h"

#include <array>

#include "support/checks.h"

namespace lamina::test {
namespace {

/// y = total + x * gain, for two numbers each.
class CApi : public testing::Test {
 protected:
  CApi() {
    x_ = model_.input(Shape{2});
    gain_ = model_.input(Shape{2});
    total_ = model_.input(Shape{2});
    y_ = model_.node("Add", {total_, model_.node("Mul", {x_, gain_})});
    model_.output(y_);
    model_.output(model_.node("Neg", {y_}));
  }

  ~CApi() override {
    lamina_session_free(session_);
    lamina_results_free(results_);
  }

  lamina_status open(const lamina_options* options) {
    const std::string file = model_.file();
    lamina_session_free(session_);
    return lamina_session_from_bytes(file.data(), file.size(), options, &session_);
  }

  lamina_tensor pair(const std::string& name) const {
    return {sizeof(lamina_tensor), name.c_str(), LAMINA_FLOAT32, 1, &size_, values_.data()};
  }

  std::vector<float> result() const {
    lamina_tensor tensor{sizeof(tensor)};
    EXPECT_EQ(lamina_results_get(results_, 0, &tensor), LAMINA_OK);
    const auto* data = static_cast<const float*>(tensor.data);
    return {data, data + tensor.shape[0]};
  }

  TestModel model_;
  std::string x_, gain_, total_, y_;
  const int64_t size_ = 2;
  const std::array<float, 2> values_ = {2, 3};
  lamina_session* session_ = nullptr;
  lamina_results* results_ = nullptr;
};

TEST_F(CApi, DescribesAndRuns) {
  ASSERT_EQ(open(nullptr), LAMINA_OK);
  EXPECT_EQ(lamina_session_input_count(session_), 3);
  EXPECT_EQ(lamina_session_output_count(session_), 2);
  lamina_tensor input{sizeof(input)};
  ASSERT_EQ(lamina_session_input(session_, 1, &input), LAMINA_OK);
  EXPECT_EQ(input.name, gain_);
  EXPECT_EQ(input.dtype, LAMINA_FLOAT32);
  EXPECT_EQ(lamina_session_output(session_, 2, &input), LAMINA_INVALID_INPUT);

  const std::array feeds = {pair(x_), pair(gain_), pair(total_)};
  ASSERT_EQ(lamina_session_run(session_, feeds.data(), 3, 0, &results_), LAMINA_OK);
  lamina_session_free(std::exchange(session_, nullptr));
  EXPECT_EQ(lamina_results_count(results_), 2);
  EXPECT_THAT(result(), testing::ElementsAre(6, 12));
}

TEST_F(CApi, AStreamCarriesStateBesideAConstant) {
  const lamina_tensor gain = pair(gain_);
  const lamina_carry carry{sizeof(carry), total_.c_str(), y_.c_str()};
  const lamina_options options{.size = sizeof(options),
                               .constants = &gain,
                               .constant_count = 1,
                               .carried = &carry,
                               .carried_count = 1};
  ASSERT_EQ(open(&options), LAMINA_OK) << lamina_error_message();
  lamina_stream* stream = nullptr;
  const lamina_tensor total = pair(total_);
  ASSERT_EQ(lamina_stream_open(session_, &total, 1, &stream), LAMINA_OK);
  const lamina_tensor frame = pair(x_);
  const auto next = [&] {
    lamina_results_free(results_);
    EXPECT_EQ(lamina_stream_run(stream, &frame, 1, &results_), LAMINA_OK) << lamina_error_message();
    return results_ != nullptr ? result() : std::vector<float>();
  };
  EXPECT_THAT(next(), testing::ElementsAre(-6, -12));
  EXPECT_THAT(next(), testing::ElementsAre(-10, -21));
  EXPECT_EQ(lamina_stream_reset(stream), LAMINA_OK);
  EXPECT_THAT(next(), testing::ElementsAre(-6, -12));
  lamina_stream_free(stream);
}

TEST_F(CApi, EachKindOfErrorHasItsCode) {
  EXPECT_EQ(lamina_session_open("no such file", nullptr, &session_), LAMINA_INVALID_MODEL);
  EXPECT_THAT(lamina_error_message(), testing::HasSubstr("no such file"));
  EXPECT_EQ(session_, nullptr);
  EXPECT_EQ(lamina_session_open(nullptr, nullptr, &session_), LAMINA_INVALID_INPUT);
  lamina_options options{.size = sizeof(options), .nodes = 1};
  EXPECT_EQ(open(&options), LAMINA_UNSUPPORTED);
  options = {.size = sizeof(options), .device = 9};
  EXPECT_EQ(open(&options), LAMINA_DEVICE_ERROR);

  ASSERT_EQ(open(nullptr), LAMINA_OK);
  std::array feeds = {pair(x_), pair(gain_), pair(total_)};
  EXPECT_EQ(lamina_session_run(session_, feeds.data(), 3, 1e-9, &results_), LAMINA_CANCELLED);
  EXPECT_EQ(lamina_session_run(session_, nullptr, 3, 0, &results_), LAMINA_INVALID_INPUT);
  feeds[1].data = nullptr;
  EXPECT_EQ(lamina_session_run(session_, feeds.data(), 3, 0, &results_), LAMINA_INVALID_INPUT);
  feeds[1].dtype = -1;
  EXPECT_EQ(lamina_session_run(session_, feeds.data(), 3, 0, &results_), LAMINA_INVALID_INPUT);
  EXPECT_EQ(results_, nullptr);
}

TEST_F(CApi, StructsOfOtherReleasesAreReadByTheirSize) {
  const lamina_options older{.size = offsetof(lamina_options, device), .device = 9};
  EXPECT_EQ(open(&older), LAMINA_OK);
  const lamina_options unset{};
  EXPECT_EQ(open(&unset), LAMINA_INVALID_INPUT);

  struct Newer {
    lamina_tensor tensor;
    int64_t added = 0;
  };
  std::array<Newer, 3> feeds = {{{pair(x_)}, {pair(gain_)}, {pair(total_)}}};
  for (Newer& feed : feeds) {
    feed.tensor.size = sizeof(feed);
  }
  ASSERT_EQ(open(nullptr), LAMINA_OK);
  feeds[2].added = 1;
  EXPECT_EQ(lamina_session_run(session_, &feeds[0].tensor, 3, 0, &results_), LAMINA_UNSUPPORTED);
  feeds[2].added = 0;
  ASSERT_EQ(lamina_session_run(session_, &feeds[0].tensor, 3, 0, &results_), LAMINA_OK);
  EXPECT_THAT(result(), testing::ElementsAre(6, 12));
}

}  // namespace
}  // namespace lamina::test
