// Operators on the bits of elements: BitShift, BitCast, Pack and Unpack.
#include <algorithm>
#include <bit>

#include "ops/checks.h"
#include "ops/family.h"
#include "ops/movement.h"

namespace lamina {
namespace {

class BitShift final : public Operator {
 public:
  explicit BitShift(const Node& node)
      : left_(choice(node.attributes, "direction", {"LEFT", "RIGHT"}) == 0) {
    // It has no default.
    node.attributes.get<std::string>("direction");
  }

  std::vector<TensorType> infer(const Arguments& inputs) const override {
    expect_integers(inputs[0]);
    expect_same_types(inputs);
    return one_output(inputs[0].dtype, broadcast_all(inputs));
  }

  void run(const Arguments& inputs, const Arguments& outputs) const override {
    const Fact& y = outputs[0];
    std::vector<int64_t> x = to_integers(stretched(inputs[0].value, y.shape));
    const std::vector<int64_t> amounts = to_integers(stretched(inputs[1].value, y.shape));
    const bool has_sign = !is_unsigned(y.dtype);
    for (std::size_t i = 0; i < x.size(); ++i) {
      // As an unsigned number, a negative amount is past every width, and shifts all bits out.
      const auto amount = static_cast<std::uint64_t>(amounts[i]);
      const auto bits = static_cast<std::uint64_t>(x[i]);
      if (has_sign && !left_) {
        x[i] >>= std::min<std::uint64_t>(amount, 63);
      } else {
        x[i] = amount > 63 ? 0 : left_ ? bits << amount : bits >> amount;
      }
    }
    store(x, y.value);
  }

  double flops(const Arguments& /*inputs*/, const Arguments& outputs) const override {
    return static_cast<double>(outputs[0].size());
  }

 private:
  bool left_;
};

class BitCast final : public Operator {
 public:
  explicit BitCast(const Node& node) : to_(element_type(node.attributes, "to", DType::undefined)) {
    // It has no default.
    node.attributes.get<int64_t>("to");
  }

  std::vector<TensorType> infer(const Arguments& inputs) const override {
    const Fact& x = inputs[0];
    if (size_of(x.dtype) != size_of(to_)) {
      fail<InvalidModel>("\"{}\" holds {}, which is not as wide as {}", x.name, name_of(x.dtype),
                         name_of(to_));
    }
    return one_output(to_, x.shape);
  }

  void run(const Arguments& inputs, const Arguments& outputs) const override {
    if (to_ == DType::boolean || inputs[0].dtype == DType::boolean) {
      // Other kernels rely on a bool being 0 or 1.
      store(to_integers(inputs[0].value), outputs[0].value);
    } else {
      copy_elements(inputs[0].value, 0, outputs[0].value, 0, inputs[0].size());
    }
  }

 private:
  DType to_;
};

/// How codes lie in a row of bits: each group of them is the digits of one number, the least
/// significant first, and the numbers follow each other without gaps.
struct CodeFormat {
  explicit CodeFormat(const Attributes& attributes) : axis(attributes.get<int64_t>("axis", -1)) {
    if (attributes.has("bits") == (attributes.has("radix") || attributes.has("group_size"))) {
      throw InvalidModel("it needs either \"bits\", or \"radix\" and \"group_size\"");
    }
    if (attributes.has("bits")) {
      radix = 1 << within("bits", attributes.get<int64_t>("bits"), 1, 8);
    } else {
      radix = within("radix", attributes.get<int64_t>("radix"), 2, 256);
      group = within("group_size", attributes.get<int64_t>("group_size"), 1, 62);
    }
    for (int64_t digit = 0; digit < group; ++digit) {
      if (numbers > std::numeric_limits<int64_t>::max() / radix) {
        fail<InvalidModel>("{} digits of radix {} do not fit in 63 bits", group, radix);
      }
      numbers *= radix;
    }
    width = std::bit_width(static_cast<std::uint64_t>(numbers - 1));
  }

  static int64_t word_bits(DType storage) { return 8 * static_cast<int64_t>(size_of(storage)); }

  int64_t words(int64_t codes, DType storage) const {
    return divide_up(divide_up(codes, group) * width, word_bits(storage));
  }

  int64_t axis;
  int64_t radix = 0;
  int64_t group = 1;
  /// How many a group can stand for, and the bits that those need.
  int64_t numbers = 1;
  int64_t width = 0;
};

class Pack final : public Operator {
 public:
  explicit Pack(const Node& node)
      : format_(node.attributes),
        storage_(element_type(node.attributes, "output_type", DType::uint8)) {
    if (storage_ != DType::uint8 && storage_ != DType::uint32) {
      fail<InvalidModel>("it packs into uint8 or uint32, not {}", name_of(storage_));
    }
  }

  std::vector<TensorType> infer(const Arguments& inputs) const override {
    expect_type(inputs[0], DType::uint8);
    Shape shape = inputs[0].shape;
    int64_t& size = shape[resolve_axis(format_.axis, inputs[0])];
    size = format_.words(size, storage_);
    return one_output(storage_, std::move(shape));
  }

  void run(const Arguments& inputs, const Arguments& outputs) const override {
    const int64_t axis = resolve_axis(format_.axis, inputs[0]);
    const Lanes from(inputs[0].shape, axis);
    const Lanes to(outputs[0].shape, axis);
    const int64_t word_bits = CodeFormat::word_bits(storage_);
    const auto* codes = inputs[0].value.data<std::uint8_t>();
    std::vector<int64_t> words(outputs[0].size());
    for (int64_t lane = 0; lane < from.count(); ++lane) {
      for (int64_t first = 0, bit = 0; first < from.length; first += format_.group) {
        int64_t number = 0;
        for (int64_t i = std::min(first + format_.group, from.length) - 1; i >= first; --i) {
          const int64_t code = codes[from.at(lane, i)];
          if (code >= format_.radix) {
            fail<InvalidInput>("the codes in \"{}\" must be below {}, but one is {}",
                               inputs[0].name, format_.radix, code);
          }
          number = number * format_.radix + code;
        }
        for (int64_t k = 0; k < format_.width; ++k, ++bit) {
          words[to.at(lane, bit / word_bits)] |= (number >> k & 1) << bit % word_bits;
        }
      }
    }
    store(words, outputs[0].value);
  }

 private:
  CodeFormat format_;
  DType storage_;
};

/// Inputs: words, the count of codes along the axis.
class Unpack final : public Operator {
 public:
  explicit Unpack(const Node& node) : format_(node.attributes) {}

  Need need(std::size_t input) const override { return data_then_parameters(input); }

  std::vector<TensorType> infer(const Arguments& inputs) const override {
    const Fact& x = inputs[0];
    if (x.dtype != DType::uint32) {
      expect_type(x, DType::uint8);
    }
    const int64_t axis = resolve_axis(format_.axis, x);
    Shape shape = x.shape;
    shape[axis] = integer_scalar(inputs[1]);
    check_shape(shape);
    if (const int64_t words = format_.words(shape[axis], x.dtype); words != x.shape[axis]) {
      fail<InvalidInput>("{} codes take {} words, but axis {} of {} has {}", shape[axis], words,
                         axis, x.label(), x.shape[axis]);
    }
    return one_output(DType::uint8, std::move(shape));
  }

  void run(const Arguments& inputs, const Arguments& outputs) const override {
    const int64_t axis = resolve_axis(format_.axis, inputs[0]);
    const Lanes from(inputs[0].shape, axis);
    const Lanes to(outputs[0].shape, axis);
    const int64_t word_bits = CodeFormat::word_bits(inputs[0].dtype);
    const std::vector<int64_t> words = to_integers(inputs[0].value);
    auto* codes = outputs[0].value.data<std::uint8_t>();
    for (int64_t lane = 0; lane < to.count(); ++lane) {
      for (int64_t first = 0, bit = 0; first < to.length; first += format_.group) {
        int64_t number = 0;
        for (int64_t k = 0; k < format_.width; ++k, ++bit) {
          number |= (words[from.at(lane, bit / word_bits)] >> bit % word_bits & 1) << k;
        }
        if (number >= format_.numbers) {
          fail<InvalidInput>("the groups in \"{}\" must be below {}, but one is {}", inputs[0].name,
                             format_.numbers, number);
        }
        for (int64_t i = first; i < std::min(first + format_.group, to.length); ++i) {
          codes[to.at(lane, i)] = number % format_.radix;
          number /= format_.radix;
        }
      }
    }
  }

 private:
  CodeFormat format_;
};

}  // namespace

Family bit_operators() {
  return {
      {"BitCast", 1, 1, 1, factory<BitCast>},
      {"BitShift", 2, 2, 1, factory<BitShift>},
      {"Pack", 1, 1, 1, factory<Pack>},
      {"Unpack", 2, 2, 1, factory<Unpack>},
  };
}

}  // namespace lamina
