#include "backends/gpu/lowerings/families.h"

namespace lamina::gpu {

void pass_window(Call& call, const Geometry& geometry, const Array& x) {
  const auto pass = [&](const char* name, int64_t WindowAxis::* member) {
    const auto& [depth, height, width] = geometry.axes;
    call.pass(name, Shape{depth.*member, height.*member, width.*member});
  };
  pass("sources", &WindowAxis::input);
  pass("results", &WindowAxis::output);
  pass("taps", &WindowAxis::kernel);
  pass("strides", &WindowAxis::stride);
  pass("dilations", &WindowAxis::dilation);
  pass("pads", &WindowAxis::pad_begin);
  pass("end_pads", &WindowAxis::pad_end);
  Strides pitches(x.strides.begin() + 2, x.strides.end());
  pitches.insert(pitches.begin(), 3 - pitches.size(), 0);
  pitches.insert(pitches.begin(), x.strides[0]);
  call.pass("x_pitches", pitches);
}

}  // namespace lamina::gpu
