// Deformable convolution as mmcv, mmdeploy and TensorRT's plugin spell it.

#include "base/error.h"
#include "onnx/expansion.h"

namespace lamina::onnx {
namespace {

/// Exporters differ in the names of the attributes, so each is taken under any of them.
Attributes deformable_attributes(Expansion& op) {
  Attributes standard;
  const auto take = [&](const char* name, std::initializer_list<const char*> spellings) {
    const Attributes given = op.attributes(spellings);
    if (given.all().size() > 1) {
      fail<Unsupported>("more than one attribute for {}", name);
    }
    if (!given.all().empty()) {
      standard.set(name, given.all().begin()->second);
    }
  };
  take("strides", {"stride", "strides"});
  take("dilations", {"dilation", "dilations"});
  take("pads", {"padding", "pads"});
  take("kernel_shape", {"kernel_shape"});
  take("group", {"group", "groups"});
  take("offset_group", {"deform_groups", "deformable_group", "deformable_groups"});

  // Four pads are top, bottom, left and right, which is not ONNX's order.
  const auto pads = standard.get<Shape>("pads", {});
  if (pads.size() == 2) {
    standard.set("pads", Shape{pads[0], pads[1], pads[0], pads[1]});
  } else if (pads.size() == 4) {
    standard.set("pads", Shape{pads[0], pads[2], pads[1], pads[3]});
  }
  // These do not bear on the result.
  op.attributes({"im2col_step", "plugin_namespace", "plugin_version"});
  return standard;
}

Results expand_modulated(Expansion& op) {
  return {op("DeformConv", {op.input(0), op.input(3), op.input(1), op.optional(4), op.input(2)},
             deformable_attributes(op))};
}

Results expand_unmodulated(Expansion& op) {
  op.allow("bias", int64_t{0});
  return {op("DeformConv", {op.input(0), op.input(2), op.input(1)}, deformable_attributes(op))};
}

}  // namespace

std::vector<ExpansionRow> deformable_expansions() {
  return {
      {"DeformableConv2D", expand_unmodulated},
      {"MMCVDeformConv2d", expand_unmodulated},
      {"MMCVModulatedDeformConv2d", expand_modulated},
      {"ModulatedDeformConv2d", expand_modulated},
      {"mmcv.DeformableConv2D", expand_unmodulated},
      {"mmcv.MMCVDeformConv2d", expand_unmodulated},
      {"mmcv.MMCVModulatedDeformConv2d", expand_modulated},
      {"mmcv.ModulatedDeformConv2d", expand_modulated},
      {"mmdeploy.DeformableConv2D", expand_unmodulated},
      {"mmdeploy.MMCVDeformConv2d", expand_unmodulated},
      {"mmdeploy.MMCVModulatedDeformConv2d", expand_modulated},
      {"mmdeploy.ModulatedDeformConv2d", expand_modulated},
      {"org.openvinotoolkit.DeformableConv2D", expand_unmodulated},
      {"org.openvinotoolkit.MMCVDeformConv2d", expand_unmodulated},
      {"org.openvinotoolkit.MMCVModulatedDeformConv2d", expand_modulated},
      {"org.openvinotoolkit.ModulatedDeformConv2d", expand_modulated},
      {"trt.plugins.ModulatedDeformConv2d", expand_modulated},
  };
}

}  // namespace lamina::onnx
