#include <gmock/gmock.h>

#include "base/elements.h"
#include "base/os.h"
#include "lamina/error.h"
#include "lamina/tensor.h"
#include "onnx/messages.h"

namespace lamina::onnx {
namespace {

using namespace messages;
using testing::ElementsAre;
using testing::HasSubstr;
using testing::ThrowsMessage;

std::string header(DType dtype, const Integers& dims) {
  return packed(1, dims) + integer_field(2, static_cast<int>(dtype));
}

Tensor from_proto(const std::string& bytes) {
  return Tensor::from_proto(bytes.data(), bytes.size());
}

void expect_refusal(const std::string& bytes, const std::string& message) {
  EXPECT_THAT([&] { from_proto(bytes); }, ThrowsMessage<InvalidInput>(HasSubstr(message)));
}

TEST(FromProto, JoinsPackedAndUnpackedElements) {
  const Tensor tensor =
      from_proto(header(DType::int8, {2, 2}) + packed(5, {-128, 127}) + unpacked(5, {-1, 5}));

  EXPECT_THAT(tensor.shape(), ElementsAre(2, 2));
  EXPECT_THAT(to_integers(tensor), ElementsAre(-128, 127, -1, 5));
}

TEST(FromProto, AlignsATensorThatFillsAVector) {
  const Tensor tensor = from_proto(header(DType::int8, {64}) + packed(5, Integers(64, 1)));

  EXPECT_EQ(reinterpret_cast<std::uintptr_t>(tensor.data()) % os::kAlignment, 0);
}

TEST(FromProto, ReadsUnpackedFloats) {
  EXPECT_THAT(to_doubles(from_proto(header(DType::float32, {2}) + float_field(4, 1.5F) +
                                    float_field(4, -2))),
              ElementsAre(1.5, -2));
}

TEST(FromProto, ReadsSixteenBitFloatsAsBits) {
  EXPECT_THAT(to_doubles(from_proto(header(DType::float16, {}) + packed(5, {0xC000}))),
              ElementsAre(-2));
  EXPECT_THAT(to_doubles(from_proto(header(DType::bfloat16, {}) + packed(5, {0x3FC0}))),
              ElementsAre(1.5));
}

TEST(FromProto, MakesEveryTrueByteOne) {
  for (const std::string& elements : {field(9, {'\0', '\x7f'}), packed(5, {0, 256})}) {
    const Tensor tensor = from_proto(header(DType::boolean, {2}) + elements);
    EXPECT_EQ(std::string(static_cast<char*>(tensor.data()), 2), (std::string{'\0', '\1'}));
  }
}

TEST(FromProto, ChecksSizesBeforeAllocating) {
  expect_refusal(header(DType::float64, {1 << 20, 1 << 20}) + field(9, "12345678"),
                 "but it holds 8");
  expect_refusal(header(DType::int64, {1}) + packed(7, {1, 2}), "needs 8 bytes, but it holds 16");
  expect_refusal(header(DType::int64, {std::int64_t{1} << 62, 4}), "past the limit");
  expect_refusal(header(DType::int64, {-1}), "negative size");
}

TEST(FromProto, RefusesWhatIsNoUsableTensor) {
  expect_refusal("", "no element type");
  expect_refusal(field(2, "a producer's name"), "not an ONNX tensor");
  expect_refusal(header(DType::float32, {1}) + field(4, "123"), "damaged");
  expect_refusal(header(DType::float32, {1}) + integer_field(14, 1), "in another file");
  expect_refusal(integer_field(2, 8) + field(6, "text"), "element type string");
  expect_refusal(integer_field(2, (std::int64_t{1} << 32) + 1), "element type number 4294967297");
}

}  // namespace
}  // namespace lamina::onnx
