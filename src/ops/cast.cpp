// Conversions between element types.
#include "ops/checks.h"
#include "ops/family.h"
#include "ops/movement.h"

namespace lamina {
namespace {

void convert(const Tensor& from, const Tensor& to) {
  // `to_integers` keeps the bits of a uint64, which is not its value.
  const bool by_value = from.dtype() == DType::uint64 && is_floating(to.dtype());
  if (from.dtype() == to.dtype()) {
    copy_elements(from, 0, to, 0, from.size());
  } else if (is_floating(from.dtype()) || by_value) {
    store(to_doubles(from), to);
  } else {
    store(to_integers(from), to);
  }
}

class Cast final : public Operator {
 public:
  explicit Cast(const Node& node) {
    const int64_t code = within("to", node.attributes.get<int64_t>("to"), 1, 1000);
    to_ = static_cast<DType>(code);
    if (size_of(to_) == 0) {
      fail<Unsupported>("it converts to ONNX's element type {}, which Lamina does not have", code);
    }
  }

  std::vector<TensorType> infer(const Arguments& inputs) const override {
    return one_output(to_, inputs[0].shape);
  }

  void run(const Arguments& inputs, const Arguments& outputs) const override {
    convert(inputs[0].value, outputs[0].value);
  }

 private:
  DType to_;
};

class CastLike final : public Operator {
 public:
  Need need(std::size_t input) const override { return input == 0 ? Need::elements : Need::shape; }

  std::vector<TensorType> infer(const Arguments& inputs) const override {
    return one_output(inputs[1].dtype, inputs[0].shape);
  }

  void run(const Arguments& inputs, const Arguments& outputs) const override {
    convert(inputs[0].value, outputs[0].value);
  }
};

}  // namespace

Family cast_operators() {
  return {
      {"Cast", 1, 1, 1, factory<Cast>},
      {"CastLike", 2, 2, 1, factory<CastLike>},
  };
}

}  // namespace lamina
