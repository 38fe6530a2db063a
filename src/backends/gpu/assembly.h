// From a call to the text that a driver compiles.
//
// A file in kernels/ is C in the subset that GLSL, OpenCL C and CUDA share, with the prelude's
// names for the rest. Three things in it are for this assembler:
//
//   #include "NAME.kernel"    the text of that file
//   KERNEL {                  the entry, with its buffers, parameters and `scratch` declared
//   unrolled (i < COUNT) {    the block once for each i. COUNT is a number, or one that the call
//                             defines. GLSL ES has no way to ask for this, and a register tile
//                             lives in slow memory unless all its indices are constant.
#pragma once

#include "backends/gpu/accessors.h"
#include "backends/gpu/call.h"

namespace lamina::gpu {

/// All of a call's text that is not in the kernel's file.
class Assembly {
 public:
  /// The call's walk is closed, and it outlives this.
  Assembly(const Call& call, Dialect dialect);

  const std::vector<Slot>& slots() const { return slots_; }
  const std::vector<int32_t>& parameters() const { return parameters_; }

  /// Equal for two calls only if their texts are.
  std::string key() const { return std::string(call_.kernel) + head_ + entry_; }

  KernelText text() const;

 private:
  void declare(const Call::Parameter& parameter);
  void declare_interface();

  const Call& call_;
  Dialect dialect_;
  std::vector<Slot> slots_;
  std::vector<int32_t> parameters_;
  std::string head_;
  std::string entry_;
};

}  // namespace lamina::gpu
