#include "ops/cast.h"

#include "ops/checks.h"
#include "ops/family.h"
#include "ops/movement.h"

namespace lamina {
namespace {

OperatorPointer cast_to_attribute(const Node& node) {
  const int64_t code = within("to", node.attributes.get<int64_t>("to"), 1, 1000);
  const auto to = static_cast<DType>(code);
  if (size_of(to) == 0) {
    fail<Unsupported>("it converts to ONNX's element type {}, which Lamina does not have", code);
  }
  return make<Cast>(to);
}

}  // namespace

std::vector<TensorType> Cast::infer(const Arguments& inputs) const {
  return one_output(to_ ? *to_ : inputs[1].dtype, inputs[0].shape);
}

void Cast::run(const Arguments& inputs, const Arguments& outputs) const {
  const Tensor& from = inputs[0].value;
  const Tensor& to = outputs[0].value;
  // `to_integers` keeps the bits of a uint64, which is not its value.
  const bool by_value = from.dtype() == DType::uint64 && is_floating(to.dtype());
  if (from.dtype() == to.dtype()) {
    copy_elements(from, 0, to, 0, from.size());
  } else if (from.dtype() == DType::int64) {
    store(std::span<const int64_t>(from.data<int64_t>(), from.size()), to);
  } else if (is_floating(from.dtype()) || by_value) {
    store(to_doubles(from), to);
  } else {
    store(to_integers(from), to);
  }
}

Family cast_operators() {
  return {
      {"Cast", 1, 1, 1, cast_to_attribute},
      {"CastLike", 2, 2, 1, factory<Cast>},
  };
}

}  // namespace lamina
