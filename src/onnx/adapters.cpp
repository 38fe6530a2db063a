#include "onnx/adapters.h"

#include "ops/checks.h"
#include "ops/family.h"
#include "ops/movement.h"
#include "ops/view.h"

namespace lamina::onnx {
namespace {

class FromShapes final : public Operator {
 public:
  explicit FromShapes(ShapeFunction function) : function_(std::move(function)) {}

  Need need(std::size_t /*input*/) const override { return Need::shape; }

  std::vector<TensorType> infer(const Arguments& inputs) const override {
    const Tensor result = function_(inputs);
    return one_output(result.dtype(), result.shape());
  }

  void run(const Arguments& inputs, const Arguments& outputs) const override {
    copy_elements(function_(inputs), 0, outputs[0].value, 0, outputs[0].size());
  }

 private:
  ShapeFunction function_;
};

class Permute final : public ViewOperator {
 public:
  Need need(std::size_t input) const override { return data_then_parameters(input); }

  std::vector<TensorType> infer(const Arguments& inputs) const override {
    return one_output(inputs[0].dtype, reordered(inputs[0].shape, inputs[1]));
  }

  std::optional<View> view(const Arguments& inputs, Sizes strides, std::size_t /*output*/,
                           Sizes /*shape*/) const override {
    return View{0, reordered(strides, inputs[1])};
  }

 private:
  static Shape reordered(Sizes values, const Fact& order) {
    Shape result = integer_list(order);
    for (int64_t& axis : result) {
      axis = values[axis];
    }
    return result;
  }
};

}  // namespace

std::shared_ptr<const Operator> make_from_shapes(ShapeFunction function) {
  return share(std::make_unique<FromShapes>(std::move(function)));
}

std::shared_ptr<const Operator> make_permute() {
  return make<Permute>();
}

Tensor to_list(const Shape& list) {
  return make_tensor({std::ssize(list)}, list);
}

}  // namespace lamina::onnx
