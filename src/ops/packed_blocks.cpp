// DequantizePacked: weights in the block formats of GGUF files. Each format is a formula for
// element i of a block, in float32 as the specification requires.
#include <algorithm>
#include <array>
#include <cmath>
#include <cstring>

#include "ops/checks.h"
#include "ops/family.h"

namespace lamina {
namespace {

/// Reads the fields of a block, each given by the byte at which it starts.
class PackedBlock {
 public:
  explicit PackedBlock(const std::uint8_t* bytes) : bytes_(bytes) {}

  int byte(int at) const { return bytes_[at]; }
  float signed_byte(int at) const { return static_cast<std::int8_t>(bytes_[at]); }

  float single(int at) const {
    float value = 0;
    std::memcpy(&value, bytes_ + at, sizeof(value));
    return value;
  }

  float half(int at) const {
    const int bits = byte(at) | (byte(at + 1) & 0x7F) << 8;
    const float magnitude = bits < 0x7C00    ? small_float(bits, 10, 15)
                            : bits == 0x7C00 ? std::numeric_limits<float>::infinity()
                                             : std::numeric_limits<float>::quiet_NaN();
    return byte(at + 1) < 0x80 ? magnitude : -magnitude;
  }

  /// Code i of a field in which each run of `run` bytes holds its first codes in the lowest bits of
  /// all of its bytes, the next codes in the bits above those, and so on.
  int code(int at, int bits, int run, int i) const {
    const int codes_in_run = run * 8 / bits;
    const int shift = i % codes_in_run / run * bits;
    return byte(at + i / codes_in_run * run + i % run) >> shift & ((1 << bits) - 1);
  }

  /// A finite number with no sign, from its exponent's and its fraction's bits.
  static float small_float(int bits, int fraction_bits, int bias) {
    const int one = 1 << fraction_bits;
    const int exponent = bits / one;
    return std::ldexp(static_cast<float>(exponent == 0 ? bits : one + bits % one),
                      std::max(exponent, 1) - bias - fraction_bits);
  }

 private:
  const std::uint8_t* bytes_;
};

constexpr std::array<float, 16> kUnevenLevels = {-127, -104, -83, -65, -49, -35, -22, -10,
                                                 1,    13,   25,  38,  53,  69,  89,  113};

/// Twice the values of a 4-bit float, so the formats that use it halve their scale.
constexpr std::array<float, 16> kDoubledFloat4 = {0, 1,  2,  3,  4,  6,  8,  12,
                                                  0, -1, -2, -3, -4, -6, -8, -12};

/// Q4_K and Q5_K give each 32 elements a scale and an offset of six bits. The last four of each
/// keep their top bits in the spare bits of the first four.
float six_bit_affine(PackedBlock b, int i, int code) {
  const int part = i / 32;
  const auto field = [&](int which) {
    const int own = b.byte(4 + 4 * which + part % 4);
    return part < 4 ? own & 63 : b.code(12, 4, 4, 4 * which + part % 4) | own >> 6 << 4;
  };
  return b.half(0) * field(0) * code - b.half(2) * field(1);
}

/// TQ1_0 keeps five digits of base three in a byte, as a fraction of 256.
float ternary_fraction(PackedBlock b, int i) {
  const int first = i < 160 ? 0 : i < 240 ? 160 : 240;
  const int run = i < 160 ? 32 : i < 240 ? 16 : 4;
  int fraction = b.byte(first / 5 + (i - first) % run);
  for (int digit = 0; digit < (i - first) / run; ++digit) {
    fraction = fraction * 3 % 256;
  }
  const int level = fraction * 3 / 256 - 1;
  return b.half(52) * level;
}

struct BlockFormat {
  std::string_view name;
  int elements;
  int bytes;
  float (*element)(PackedBlock b, int i);
};

constexpr auto kBlockFormats = std::to_array<BlockFormat>({
    {"gguf:q1_0", 128, 18,
     [](PackedBlock b, int i) { return b.half(0) * (2 * b.code(2, 1, 1, i) - 1); }},
    {"gguf:q2_0", 64, 18,
     [](PackedBlock b, int i) { return b.half(0) * (b.code(2, 2, 1, i) - 1); }},
    {"gguf:q4_0", 32, 18,
     [](PackedBlock b, int i) { return b.half(0) * (b.code(2, 4, 16, i) - 8); }},
    {"gguf:q4_1", 32, 20,
     [](PackedBlock b, int i) { return b.half(0) * b.code(4, 4, 16, i) + b.half(2); }},
    {"gguf:q5_0", 32, 22,
     [](PackedBlock b, int i) {
       return b.half(0) * (b.code(6, 4, 16, i) + 16 * b.code(2, 1, 1, i) - 16);
     }},
    {"gguf:q5_1", 32, 24,
     [](PackedBlock b, int i) {
       return b.half(0) * (b.code(8, 4, 16, i) + 16 * b.code(4, 1, 1, i)) + b.half(2);
     }},
    {"gguf:q8_0", 32, 34, [](PackedBlock b, int i) { return b.half(0) * b.signed_byte(2 + i); }},
    {"gguf:q8_1", 32, 36, [](PackedBlock b, int i) { return b.half(0) * b.signed_byte(4 + i); }},
    {"gguf:q2_k", 256, 84,
     [](PackedBlock b, int i) {
       const int scales = b.byte(i / 16);
       return b.half(80) * (scales & 15) * b.code(16, 2, 32, i) - b.half(82) * (scales >> 4);
     }},
    {"gguf:q3_k", 256, 110,
     [](PackedBlock b, int i) {
       const int scale = b.code(96, 4, 8, i / 16) + 16 * b.code(104, 2, 4, i / 16) - 32;
       return b.half(108) * scale * (b.code(32, 2, 32, i) + 4 * b.code(0, 1, 32, i) - 4);
     }},
    {"gguf:q4_k", 256, 144,
     [](PackedBlock b, int i) { return six_bit_affine(b, i, b.code(16, 4, 32, i)); }},
    {"gguf:q5_k", 256, 176,
     [](PackedBlock b, int i) {
       return six_bit_affine(b, i, b.code(48, 4, 32, i) + 16 * b.code(16, 1, 32, i));
     }},
    {"gguf:q6_k", 256, 210,
     [](PackedBlock b, int i) {
       const int level = b.code(0, 4, 64, i) + 16 * b.code(128, 2, 32, i) - 32;
       return b.half(208) * b.signed_byte(192 + i / 16) * level;
     }},
    {"gguf:q8_k", 256, 292,
     [](PackedBlock b, int i) { return b.single(0) * b.signed_byte(4 + i); }},
    {"gguf:iq4_nl", 32, 18,
     [](PackedBlock b, int i) { return b.half(0) * kUnevenLevels[b.code(2, 4, 16, i)]; }},
    {"gguf:iq4_xs", 256, 136,
     [](PackedBlock b, int i) {
       const int scale = b.code(4, 4, 1, i / 32) + 16 * b.code(2, 2, 1, i / 32) - 32;
       return b.half(0) * scale * kUnevenLevels[b.code(8, 4, 16, i)];
     }},
    {"gguf:tq1_0", 256, 54, ternary_fraction},
    {"gguf:tq2_0", 256, 66,
     [](PackedBlock b, int i) { return b.half(64) * (b.code(0, 2, 32, i) - 1); }},
    {"gguf:mxfp4", 32, 17,
     [](PackedBlock b, int i) {
       return std::ldexp(kDoubledFloat4[b.code(1, 4, 16, i)], b.byte(0) - 128);
     }},
    {"gguf:nvfp4", 64, 36,
     [](PackedBlock b, int i) {
       const int bits = b.byte(i / 16);
       const float scale = bits == 127 ? 0 : PackedBlock::small_float(bits & 127, 3, 8);
       return scale * kDoubledFloat4[b.code(4, 4, 8, i)];
     }},
});

class DequantizePacked final : public Operator {
 public:
  explicit DequantizePacked(const Node& node)
      : format_(find_format(node.attributes.get<std::string>("format"))),
        shape_(node.attributes.get<Shape>("shape")),
        dtype_(element_type(node.attributes, "output_dtype", DType::float32)) {
    if (!is_floating(dtype_)) {
      fail<InvalidModel>("it gives floating-point numbers, not {}", name_of(dtype_));
    }
    if (shape_.empty() || shape_.back() % format_.elements != 0) {
      fail<InvalidModel>("the shape {} must end in a multiple of {}, the elements in a block",
                         to_string(shape_), format_.elements);
    }
  }

  std::vector<TensorType> infer(const Arguments& inputs) const override {
    check_shape(shape_);
    expect_type(inputs[0], DType::uint8);
    expect_exact_shape(inputs[0], {element_count(shape_) / format_.elements * format_.bytes});
    return one_output(dtype_, shape_);
  }

  void run(const Arguments& inputs, const Arguments& outputs) const override {
    const auto* from = inputs[0].value.data<std::uint8_t>();
    auto* to = static_cast<std::byte*>(outputs[0].value.data());
    std::vector<double> values(format_.elements);
    for (int64_t block = 0; block < outputs[0].size() / format_.elements; ++block) {
      for (int i = 0; i < format_.elements; ++i) {
        values[i] = format_.element(PackedBlock(from + block * format_.bytes), i);
      }
      const Tensor part = borrow(dtype_, {format_.elements}, to);
      store(values, part);
      to += part.bytes();
    }
  }

 private:
  static BlockFormat find_format(std::string_view name) {
    const auto found = std::ranges::find(kBlockFormats, name, &BlockFormat::name);
    if (found == kBlockFormats.end()) {
      fail<Unsupported>(
          "Lamina does not have the format \"{}\"; it has those of GGUF but for IQ1, IQ2 and IQ3",
          name);
    }
    return *found;
  }

  BlockFormat format_;
  Shape shape_;
  DType dtype_;
};

}  // namespace

Family packed_block_operators() {
  return {{"DequantizePacked", 1, 1, 1, factory<DequantizePacked>}};
}

}  // namespace lamina
