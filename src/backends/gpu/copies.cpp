#include "backends/gpu/accessors.h"
#include "backends/gpu/lowering.h"

namespace lamina::gpu {

Call copy_call(Sizes shape, const Array& from, const Array& to, const Layout& layout) {
  const int64_t skipped = to.start() % kLanes;
  const bool by_quads = to.is_real() && skipped == 0;
  Call call(by_quads ? "elementwise" : "copy");
  call.walk({shape.begin(), shape.end()}, layout.row_axes, layout.lane_axis);
  if (by_quads) {
    call.define("HAS_INPUT", 1);
    call.load("x", from);
    call.emit(to, {});
    call.launch_for_quads();
    return call;
  }
  call.define("ELEMENT", element_type(to.stored));
  call.define("KEEPS_LANES", skipped != 0);
  call.bind_and_follow("x", from, Call::Use::read_elements);
  call.bind_and_follow("y", to.advanced(-skipped),
                       skipped != 0 ? Call::Use::update : Call::Use::write);
  const int64_t quads = divide_up(skipped + call.walked_lanes(), kLanes);
  call.pass("skipped", skipped);
  call.pass("touched_quads", quads);
  call.launch(call.walked_rows() * quads);
  return call;
}

Call flatten_call(Sizes shape, const Array& from, const Array& to) {
  Call call("flatten");
  call.walk({shape.begin(), shape.end()}, row_major(shape.size()), kNoAxis);
  call.define("ELEMENT", element_type(to.stored));
  call.bind_and_follow("x", from, Call::Use::read_elements);
  call.bind("y", to, Call::Use::write);
  call.launch(divide_up(call.walked_rows(), kLanes));
  return call;
}

Call words_call(const Array* from, const Array& to, int64_t bytes) {
  Call call("words");
  call.define("HAS_INPUT", from != nullptr);
  if (from != nullptr) {
    call.bind("x", {{from->address.buffer, 0}, DType::uint32}, Call::Use::read_quads);
  }
  call.bind("y", {to.address, DType::uint32}, Call::Use::write);
  call.pass("count", bytes / 16);
  call.launch(bytes / 16);
  return call;
}

}  // namespace lamina::gpu
