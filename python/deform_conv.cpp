#include "deform_conv.h"

#include <nanobind/stl/array.h>
#include <nanobind/stl/string.h>

#include <memory>

namespace lamina::python {
namespace {

/// The tensors of one call, by the names of the C++ arguments. Python's lock is released for as
/// long as this lives.
class DeformArguments {
 public:
  explicit DeformArguments(const nb::list& tagged) : views_(tagged) {}

  TensorView operator[](std::string_view name) const {
    const TensorView* view = views_.get().find(name);
    return view != nullptr ? *view : TensorView();
  }

  DeformConvInputs inputs() const {
    const DeformArguments& all = *this;
    return {all["input"], all["offset"], all["weight"], all["bias"], all["mask"]};
  }

 private:
  Views views_;
  nb::gil_scoped_release released_;
};

void construct(DeformConvolution* self, std::array<std::int64_t, 2> stride,
               std::array<std::int64_t, 4> padding, std::array<std::int64_t, 2> dilation,
               std::int64_t groups, const std::string& backend, int device,
               const std::string& precision, int threads) {
  const nb::gil_scoped_release released;
  std::construct_at(self, DeformConvOptions{stride, padding, dilation, groups, backend, device,
                                            precision, threads});
}

void forward(const DeformConvolution& self, const nb::list& tensors) {
  const DeformArguments all(tensors);
  self.forward(all.inputs(), all["output"]);
}

void filter_gradient(const DeformConvolution& self, const nb::list& tensors) {
  const DeformArguments all(tensors);
  self.filter_gradient(all.inputs(), all["output_gradient"], all["weight_gradient"],
                       all["bias_gradient"]);
}

void data_gradients(const DeformConvolution& self, const nb::list& tensors) {
  const DeformArguments all(tensors);
  self.data_gradients(all.inputs(), all["output_gradient"], all["input_gradient"],
                      all["offset_gradient"], all["mask_gradient"]);
}

}  // namespace

void define_deform_convolution(nb::module_& module) {
  using namespace nb::literals;
  nb::class_<DeformConvolution>(module, "DeformConvolution")
      .def("__init__", construct, "stride"_a, "padding"_a, "dilation"_a, "groups"_a, "backend"_a,
           "device"_a, "precision"_a, "threads"_a)
      .def("forward", forward, "tensors"_a)
      .def("filter_gradient", filter_gradient, "tensors"_a)
      .def("data_gradients", data_gradients, "tensors"_a);
}

}  // namespace lamina::python
