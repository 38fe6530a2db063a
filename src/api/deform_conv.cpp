#include "lamina/deform_conv.h"

#include <algorithm>

#include "api/backends.h"
#include "api/node_calls.h"
#include "base/error.h"
#include "ops/deform_conv.h"

namespace lamina {
namespace {

/// These calls have no model that could be at fault.
void blaming_the_caller(FunctionRef<void()> work) {
  try {
    reporting_exhaustion(work);
  } catch (const InvalidModel& error) {
    throw InvalidInput(error.what());
  }
}

}  // namespace

class DeformConvolution::Impl {
 public:
  explicit Impl(const DeformConvOptions& options)
      : attributes{{"strides", Shape(options.stride.begin(), options.stride.end())},
                   {"pads", Shape(options.padding.begin(), options.padding.end())},
                   {"dilations", Shape(options.dilation.begin(), options.dilation.end())},
                   {"group", options.groups}},
        tuned_(make_target({.backend = options.backend,
                            .device = options.device,
                            .precision = options.precision,
                            .threads = options.threads})),
        plain_(make_target({.backend = "reference", .threads = 1})) {
    blaming_the_caller([&] { const DeformConv parsed(Node{.attributes = attributes}); });
  }

  void run(const NodeCall& call) {
    // No backend has kernels for these, and the caller could do nothing about a warning.
    const TensorView& input = call.inputs[0].view;
    const auto is_on_host = [](const auto& output) { return output.view.place() == Place::host; };
    const bool is_plain = (input.dtype() == DType::float64 || element_count(input.shape()) == 0) &&
                          std::ranges::all_of(call.outputs, is_on_host);
    blaming_the_caller([&] { (is_plain ? plain_ : tuned_).run(call); });
  }

  const Attributes attributes;

 private:
  NodeCalls tuned_;
  NodeCalls plain_;
};

DeformConvolution::DeformConvolution(const DeformConvOptions& options)
    : impl_(std::make_shared<Impl>(options)) {}

void DeformConvolution::forward(const DeformConvInputs& inputs, const TensorView& output) const {
  impl_->run({"forward",
              "DeformConv",
              impl_->attributes,
              {{"input", inputs.input, true},
               {"weight", inputs.weight, true},
               {"offset", inputs.offset, true},
               {"bias", inputs.bias},
               {"mask", inputs.mask}},
              {{"output", output, true}}});
}

void DeformConvolution::filter_gradient(const DeformConvInputs& inputs,
                                        const TensorView& output_gradient,
                                        const TensorView& weight_gradient,
                                        const TensorView& bias_gradient) const {
  const Shape& weight = inputs.weight.shape();
  if (weight.size() != 4 || weight[2] < 1 || weight[3] < 1) {
    fail<InvalidInput>("\"weight\" {} must have the shape [OC, C / groups, KH, KW]",
                       to_string(weight));
  }
  Attributes attributes = impl_->attributes;
  attributes.set("kernel_shape", Shape{weight[2], weight[3]});
  impl_->run({"filter_gradient",
              "ai.lamina.DeformConvFilterGradient",
              std::move(attributes),
              {{"input", inputs.input, true},
               {"output_gradient", output_gradient, true},
               {"offset", inputs.offset, true},
               {"mask", inputs.mask}},
              {{"weight_gradient", weight_gradient}, {"bias_gradient", bias_gradient}}});
}

void DeformConvolution::data_gradients(const DeformConvInputs& inputs,
                                       const TensorView& output_gradient,
                                       const TensorView& input_gradient,
                                       const TensorView& offset_gradient,
                                       const TensorView& mask_gradient) const {
  impl_->run({"data_gradients",
              "ai.lamina.DeformConvDataGradients",
              impl_->attributes,
              {{"input", inputs.input, true},
               {"weight", inputs.weight, true},
               {"offset", inputs.offset, true},
               {"output_gradient", output_gradient, true},
               {"mask", inputs.mask}},
              {{"input_gradient", input_gradient},
               {"offset_gradient", offset_gradient},
               {"mask_gradient", mask_gradient}}});
}

}  // namespace lamina
