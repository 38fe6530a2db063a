// What every operator provides: a shape rule, a cost and a plain kernel. None knows a backend.
#pragma once

#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "base/shape.h"
#include "lamina/tensor.h"

namespace lamina {

struct TensorType {
  DType dtype = DType::undefined;
  Shape shape;

  bool operator==(const TensorType&) const = default;
};

/// What planning knows of a value once the sizes of the inputs are given.
struct Fact {
  DType dtype = DType::undefined;
  Shape shape;
  /// Set if the elements follow from constants and sizes alone.
  Tensor value;
  std::string_view name;

  int64_t rank() const { return std::ssize(shape); }
  int64_t size() const { return element_count(shape); }

  /// For messages, such as `"image" [1,4,224,224]`.
  std::string label() const;
};

/// A node's inputs or outputs by position, where optional ones may be absent.
class Arguments {
 public:
  explicit Arguments(std::span<const Fact* const> facts) : facts_(facts) {}

  std::size_t size() const { return facts_.size(); }
  bool has(std::size_t index) const { return index < facts_.size() && facts_[index] != nullptr; }

  /// Throws `InvalidModel` if it is absent.
  const Fact& operator[](std::size_t index) const;

  /// The first that is present. Any output that nothing reads may be absent, but never all.
  const Fact& first() const;

 private:
  std::span<const Fact* const> facts_;
};

/// What an operator's shape rule and kernel need of one of its inputs.
enum class Need {
  /// The kernel reads the elements, and the shape rule does not.
  elements,
  /// Neither reads the elements, as with Shape.
  shape,
  /// The shape rule reads the elements, as with Reshape's second input.
  elements_for_shape,
};

/// An operator with its attributes parsed. It is immutable, and shared between threads.
/// Its messages leave out the node, which the caller puts in front.
class Operator {
 public:
  virtual ~Operator() = default;

  virtual Need need(std::size_t /*input*/) const { return Need::elements; }

  /// The type of each output that the node lists; more do no harm. Checks all that `run` and tuned
  /// kernels rely on. Throws `InvalidInput` for shapes that do not fit, and `InvalidModel` for
  /// what no input could mend.
  virtual std::vector<TensorType> infer(const Arguments& inputs) const = 0;

  /// The reference kernel. The `value` of each output is allocated as `infer` said, and that of
  /// each input is set unless only its shape is needed. Not called if all outputs are empty.
  virtual void run(const Arguments& inputs, const Arguments& outputs) const = 0;

  /// Arithmetic operations by the plain definition, counting a multiply-add as two.
  virtual double flops(const Arguments& /*inputs*/, const Arguments& /*outputs*/) const {
    return 0;
  }

  /// Whether each run draws other results, so that none may be computed ahead.
  virtual bool is_random() const { return false; }
};

/// An operator whose shapes are known only once it has run, such as NonZero. Unless its inputs
/// follow from constants and sizes, it runs between two plans.
class EagerOperator : public Operator {
 public:
  /// A tensor for each output that the node lists; more do no harm. Checks its inputs as `infer`
  /// would. A result may share the elements of an input.
  virtual std::vector<Tensor> compute(const Arguments& inputs) const = 0;

  /// The types of the outputs if it were to find `count` results, or none if it cannot say. It
  /// reads no elements.
  virtual std::vector<TensorType> outline(const Arguments& /*inputs*/, int64_t /*count*/) const {
    return {};
  }

  std::vector<TensorType> infer(const Arguments& inputs) const final;
  void run(const Arguments& inputs, const Arguments& outputs) const final;
};

}  // namespace lamina
