#include "runtime/stream.h"

#include <algorithm>
#include <cstring>

#include "base/error.h"
#include "base/remote.h"
#include "runtime/zero_state.h"

namespace lamina {
namespace {

/// Each row of `frame`, after the last samples of that row of `before`, or after zeros.
Tensor with_context(const StreamInput& input, const Tensor& before, const Tensor& frame) {
  if (frame.shape().empty() || frame.dtype() == DType::sequence) {
    fail<InvalidInput>("the input \"{}\" has a context, so it needs an axis of samples",
                       input.info.name);
  }
  const Sizes rows = Sizes(frame.shape()).first(frame.shape().size() - 1);
  if (before &&
      (before.dtype() != frame.dtype() ||
       !std::ranges::equal(rows, Sizes(before.shape()).first(before.shape().size() - 1)))) {
    fail<InvalidInput>(
        "the frame {} of \"{}\" does not continue the samples {} before it; only the last "
        "axis may change until the stream is reset",
        to_string(frame.shape()), input.info.name, to_string(before.shape()));
  }
  Shape shape = frame.shape();
  shape.back() += input.context;
  Tensor joined(frame.dtype(), std::move(shape));
  const size_t element = size_of(frame.dtype());
  const size_t old_bytes = input.context * element;
  const size_t new_bytes = frame.shape().back() * element;
  auto* to = static_cast<char*>(joined.data());
  for (int64_t row = 0, count = element_count(rows); row < count;
       ++row, to += old_bytes + new_bytes) {
    if (before) {
      const size_t end = (row + 1) * before.shape().back() * element;
      std::memcpy(to, static_cast<const char*>(before.data()) + end - old_bytes, old_bytes);
    } else {
      std::memset(to, 0, old_bytes);
    }
    std::copy_n(static_cast<const char*>(frame.data()) + row * new_bytes, new_bytes,
                to + old_bytes);
  }
  return joined;
}

Tensor last_samples(const StreamInput& input, const Tensor& samples) {
  Shape shape = samples.shape();
  shape.back() = 0;
  return with_context(input, samples, Tensor(samples.dtype(), std::move(shape)));
}

bool suits_state(const ValueInfo& input, const Tensor& next) {
  if (!next || input.sequence) {
    return next ? next.dtype() == DType::sequence : input.optional;
  }
  const auto fits = [](const Dimension& axis, int64_t size) {
    return axis.size.value_or(size) == size;
  };
  return (input.dtype == DType::undefined || next.dtype() == input.dtype) &&
         (!input.shape || std::ranges::equal(*input.shape, next.shape(), fits));
}

/// Whether every open axis has a size that no frame's length has led to.
bool is_start_of_any_frame(const ValueInfo& input, const Tensor& zeros) {
  return input.shape &&
         std::ranges::equal(*input.shape, zeros.shape(), [](const Dimension& axis, int64_t size) {
           return axis.size || size <= 1;
         });
}

/// A frame for a batch of one, whose other open axes have that length.
Tensor made_up_frame(const ValueInfo& input, int64_t length) {
  Shape shape = shape_with_open_axes(input, length);
  if (shape.size() > 1) {
    shape[0] = shape_with_open_axes(input, 1)[0];
  }
  return zero_tensor(input.dtype, std::move(shape));
}

}  // namespace

Tensors Streamer::inputs_for(const Tensors& carried, Tensors frame) const {
  Tensors inputs(carried.size());
  auto next = frame.begin();
  bool complete = true;
  for (size_t index = 0; index < inputs.size(); ++index) {
    const StreamInput& input = model_.inputs()[index];
    if (input.is_state()) {
      inputs[index] = carried[index];
      complete = complete && (carried[index] || input.info.optional);
    } else {
      inputs[index] = input.context > 0 && *next
                          ? with_context(input, carried[index], on_host(*next))
                          : std::move(*next);
      ++next;
    }
  }
  if (!complete) {
    fill_zeros(inputs);
  }
  return inputs;
}

void Streamer::fill_zeros(Tensors& inputs) const {
  for (size_t index = 0; index < inputs.size(); ++index) {
    const StreamInput& input = model_.inputs()[index];
    inputs[index] = on_host(inputs[index]);
    if (!inputs[index] && input.is_state() && input.info.sequence && !input.info.optional) {
      inputs[index] = Tensor::sequence({});
    }
  }
  const std::vector<Shape> shapes =
      zero_shapes_.get(model_.key_of(inputs), [&] { return zero_state_shapes(model_, inputs); });
  for (size_t index = 0; index < inputs.size(); ++index) {
    if (needs_zeros(model_.inputs()[index], inputs[index])) {
      inputs[index] = zero_tensor(model_.inputs()[index].info.dtype, shapes[index]);
    }
  }
}

Tensors Streamer::carry(Tensors inputs, Tensors& outputs) const {
  for (size_t index = 0; index < inputs.size(); ++index) {
    const StreamInput& input = model_.inputs()[index];
    if (input.is_state()) {
      Tensor& next = outputs[input.output];
      if (!suits_state(input.info, next)) {
        fail<InvalidInput>(
            "state: the output \"{}\" came out as {} {}, which the input \"{}\" does not take",
            model_.graph().name(model_.graph().outputs[input.output]), name_of(next.dtype()),
            to_string(next.shape()), input.info.name);
      }
      inputs[index] = std::exchange(next, {});
    } else if (input.context == 0) {
      inputs[index] = {};
    }
  }
  return inputs;
}

Tensors Streamer::likely_start(const Tensors& carried) const {
  constexpr int64_t kLongestFrame = 1024;
  for (int64_t length = 2; length <= kLongestFrame; length *= 2) {
    try {
      Tensors inputs = carried;
      for (size_t index = 0; index < inputs.size(); ++index) {
        const StreamInput& input = model_.inputs()[index];
        if (!input.is_state() && !input.info.optional) {
          inputs[index] =
              input.info.sequence ? Tensor::sequence({}) : made_up_frame(input.info, length);
        }
      }
      fill_zeros(inputs);
      return inputs;
    } catch (const Error&) {
      continue;  // The model takes no frame of that length.
    }
  }
  return carried;
}

Tensors Streamer::snapshot(const Tensors& carried) const {
  Tensors copy(carried.size());
  Tensors start;
  for (size_t index = 0; index < copy.size(); ++index) {
    const StreamInput& input = model_.inputs()[index];
    const ValueInfo& info = input.info;
    if (carried[index]) {
      copy[index] = input.is_state() ? TensorView(carried[index]).copy()
                                     : last_samples(input, carried[index]);
    } else if (input.is_state() && info.sequence && !info.optional) {
      copy[index] = Tensor::sequence({});
    } else if (!info.shape || info.dtype == DType::undefined) {
      continue;
    } else if (input.context > 0) {
      Shape shape = shape_with_open_axes(info, 1);
      shape.back() = input.context;
      copy[index] = zero_tensor(info.dtype, std::move(shape));
    } else if (needs_zeros(input, {})) {
      if (shape_with_open_axes(info, 0) == shape_with_open_axes(info, 1)) {
        copy[index] = zero_tensor(info.dtype, shape_with_open_axes(info, 0));
        continue;
      }
      if (start.empty()) {
        start = likely_start(carried);
      }
      copy[index] = is_start_of_any_frame(info, start[index]) ? start[index] : Tensor();
    }
  }
  return copy;
}

}  // namespace lamina
