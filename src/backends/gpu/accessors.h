// The macros through which a kernel reads and writes its arguments, whatever they hold.
#pragma once

#include "backends/gpu/call.h"

namespace lamina::gpu {

/// One of a kernel's buffers. GLSL gives a buffer one type of item: a word, or a vector of words.
struct Slot {
  /// In the plan.
  int buffer = 0;
  int item_words = 1;
  bool is_read = false;
  bool is_written = false;
  std::vector<const Call::Argument*> arguments;
};

/// Arguments that only read one buffer share a slot.
std::vector<Slot> assign_slots(const Call& call);

std::string_view item_type(const Slot& slot);

/// For a slot whose items are `words<index>[]`.
std::string write_accessors(const Slot& slot, std::size_t index);

/// The kernels' type for one element as it is moved.
std::string_view element_type(DType stored);

}  // namespace lamina::gpu
