#include "frames.h"

#include <algorithm>
#include <cstring>
#include <functional>
#include <numeric>
#include <optional>
#include <utility>

#include "inputs.h"
#include "messages.h"

namespace lamina::cli {
namespace {

using std::int64_t;
using std::size_t;

int64_t rows_before(const Shape& shape, size_t axis) {
  return std::accumulate(shape.begin(), shape.begin() + static_cast<int64_t>(axis), int64_t{1},
                         std::multiplies());
}

/// Copies `count` places along an axis between tensors that are alike on all others.
void copy_along(size_t axis, const Tensor& from, int64_t source, const Tensor& to, int64_t target,
                int64_t count) {
  if (count <= 0 || from.size() == 0) {
    return;
  }
  const int64_t rows = rows_before(from.shape(), axis);
  const size_t place = from.bytes() / rows / from.shape()[axis];
  for (int64_t row = 0; row < rows; ++row) {
    std::memcpy(static_cast<char*>(to.data()) + (row * to.shape()[axis] + target) * place,
                static_cast<const char*>(from.data()) + (row * from.shape()[axis] + source) * place,
                count * place);
  }
}

Tensor with_shape(const Tensor& tensor, Shape shape) {
  return {tensor.dtype(), std::move(shape), {std::make_shared<Tensor>(tensor), tensor.data()}};
}

/// An input's file, and the axis that frames are cut along, if any.
struct Track {
  std::string name;
  Tensor tensor;
  std::optional<size_t> axis;
};

/// The axis that is too long for the model, else the last that it leaves open. One of size 1 is
/// more likely a batch, as in a recurrent model's [time, batch, features].
std::optional<size_t> time_axis_of(const ValueInfo& input, const Shape& shape, int64_t length) {
  const std::vector<Dimension> axes = input.shape.value_or(std::vector<Dimension>(shape.size()));
  if (axes.size() != shape.size() || std::ranges::count(shape, 1) == std::ssize(shape)) {
    return std::nullopt;
  }
  for (size_t axis = axes.size(); axis-- > 0;) {
    if (axes[axis].size.value_or(shape[axis]) != shape[axis]) {
      if (axes[axis].size != length) {
        refuse("--frame {} does not fit a frame of {}", length, describe(input));
      }
      return axis;
    }
  }
  std::optional<size_t> single;
  for (size_t axis = axes.size(); axis-- > 0;) {
    if (axes[axis].size || axes[axis].name.starts_with("batch")) {
      continue;
    }
    if (shape[axis] != 1) {
      return axis;
    }
    if (!single && axis > 0) {
      single = axis;
    }
  }
  return single;
}

std::vector<Track> tracks_of(const Stream& stream, const Named<Tensor>& inputs, int64_t length,
                             const Named<int64_t>& context) {
  std::vector<Track> tracks;
  for (const ValueInfo& input : stream.inputs()) {
    if (const Tensor* tensor = inputs.find(input.name)) {
      Shape shape = tensor->shape();
      if (!shape.empty() && input.shape && input.shape->size() > shape.size()) {
        shape.insert(shape.begin(), input.shape->size() - shape.size(), 1);
      }
      const bool has_context = context.find(input.name) != nullptr && !shape.empty();
      tracks.push_back({input.name, with_shape(*tensor, shape),
                        has_context ? shape.size() - 1 : time_axis_of(input, shape, length)});
    }
  }
  // A file may also be exactly one frame of a fixed length.
  if (std::ranges::none_of(tracks, [](const Track& track) { return track.axis.has_value(); })) {
    for (Track& track : tracks) {
      const Shape& shape = track.tensor.shape();
      if (const auto found = std::find(shape.rbegin(), shape.rend(), length);
          found != shape.rend()) {
        track.axis = shape.rend() - found - 1;
        break;
      }
    }
  }
  return tracks;
}

const Track& leading_track(const std::vector<Track>& tracks) {
  const Track* leader = nullptr;
  for (const Track& track : tracks) {
    if (!track.axis) {
      continue;
    }
    leader = leader != nullptr ? leader : &track;
    if (track.tensor.shape()[*track.axis] != leader->tensor.shape()[*leader->axis]) {
      refuse(
          "--frame needs inputs of one length, but \"{}\" is {} and \"{}\" is {}; --set fixes an "
          "input that is not to be cut",
          leader->name, describe(leader->tensor.shape()), track.name,
          describe(track.tensor.shape()));
    }
  }
  if (leader == nullptr || leader->tensor.shape()[*leader->axis] == 0) {
    refuse("--frame: no input has an axis to cut into frames");
  }
  return *leader;
}

Named<Tensor> frame_at(const std::vector<Track>& tracks, int64_t start, int64_t length) {
  Named<Tensor> frame;
  for (const Track& track : tracks) {
    frame.add(track.name,
              track.axis ? window_of(track.tensor, *track.axis, start, length) : track.tensor);
  }
  return frame;
}

Named<Tensor> run_frame(Stream& stream, const std::vector<Track>& tracks, int64_t start,
                        int64_t length) {
  return stream.run(feeds_of(frame_at(tracks, start, length)));
}

/// The size of the last fixed axis that a file does not have.
std::optional<int64_t> own_length(const Stream& stream, const Named<Tensor>& inputs) {
  for (const ValueInfo& input : stream.inputs()) {
    const Tensor* tensor = inputs.find(input.name);
    const size_t rank = tensor != nullptr && input.shape
                            ? std::min(tensor->shape().size(), input.shape->size())
                            : 0;
    for (size_t back = 1; back <= rank; ++back) {
      const std::optional<int64_t> size = input.shape->end()[-back].size;
      if (size && *size != tensor->shape().end()[-back]) {
        return size;
      }
    }
  }
  return std::nullopt;
}

/// None unless a file has one axis more than its input, or a batch where the input has one item.
std::vector<Named<Tensor>> unstack(const Stream& stream, const Named<Tensor>& inputs) {
  std::vector<Track> tracks;
  for (const ValueInfo& input : stream.inputs()) {
    const Tensor* tensor = inputs.find(input.name);
    if (tensor == nullptr) {
      continue;
    }
    Shape shape = tensor->shape();
    if (input.shape && shape.size() > 1 && shape.size() == input.shape->size() &&
        input.shape->front().size == 1 && shape[0] > 1) {
      shape.insert(shape.begin() + 1, 1);
    }
    const bool is_stack = input.shape && shape.size() == input.shape->size() + 1;
    tracks.push_back({input.name, with_shape(*tensor, shape),
                      is_stack ? std::optional<size_t>(0) : std::nullopt});
  }
  if (std::ranges::none_of(tracks, [](const Track& track) { return track.axis.has_value(); })) {
    return {};
  }
  std::vector<Named<Tensor>> frames(leading_track(tracks).tensor.shape()[0]);
  for (int64_t place = 0; place < std::ssize(frames); ++place) {
    Named<Tensor>& frame = frames[place] = frame_at(tracks, place, 1);
    for (size_t index = 0; index < tracks.size(); ++index) {
      const Shape& shape = tracks[index].tensor.shape();
      frame[index] =
          with_shape(frame[index], {shape.begin() + (tracks[index].axis ? 1 : 0), shape.end()});
    }
  }
  return frames;
}

/// How one output's frames are put together.
struct Joining {
  size_t axis = 0;
  /// Each frame is one place along an axis that the output lacks.
  bool is_new = false;
  /// The axis is known to follow the frame's length.
  bool follows_time = false;
};

/// `longer` is the output for a first frame twice as long, if the model takes one.
Joining joining_of(const Shape& shape, const Tensor* longer, const Track& leader, int64_t length) {
  if (shape.empty()) {
    return {.is_new = true};
  }
  const size_t last = shape.size() - 1;
  if (longer != nullptr && longer->shape().size() == shape.size()) {
    for (size_t axis = shape.size(); axis-- > 0;) {
      if (longer->shape()[axis] != shape[axis]) {
        return {.axis = axis, .follows_time = true};
      }
    }
    return {.axis = last, .is_new = shape[last] > 1};
  }
  const size_t axis = shape.size() == leader.tensor.shape().size() ? *leader.axis : last;
  return {.axis = axis, .follows_time = shape[axis] == length};
}

Tensor join_frames(const std::string& name, std::vector<Tensor> parts, const Joining& joining) {
  const size_t axis = joining.axis;
  Shape form;
  int64_t total = 0;
  for (Tensor& part : parts) {
    Shape shape = part.shape();
    if (joining.is_new && axis <= shape.size()) {
      shape.insert(shape.begin() + static_cast<int64_t>(axis), 1);
    }
    const Shape whole = shape;
    if (axis < shape.size()) {
      total += std::exchange(shape[axis], 0);
    }
    if (&part != parts.data() && (shape != form || part.dtype() != parts[0].dtype())) {
      refuse(
          "the frames of \"{}\" cannot be joined along axis {}: one is {} and another {}; leave it "
          "out with --outputs",
          name, axis, describe(parts[0].shape()), describe(whole));
    }
    form = shape;
    part = with_shape(part, whole);
  }
  form[axis] = total;
  Tensor joined(parts[0].dtype(), form);
  int64_t place = 0;
  for (const Tensor& part : parts) {
    copy_along(axis, part, 0, joined, place, part.shape()[axis]);
    place += part.shape()[axis];
  }
  return joined;
}

}  // namespace

Tensor window_of(const Tensor& tensor, size_t axis, int64_t start, int64_t count) {
  Shape shape = tensor.shape();
  const int64_t first = std::max<int64_t>(start, 0);
  const int64_t end = std::min(start + count, std::exchange(shape[axis], count));
  Tensor window(tensor.dtype(), shape);
  std::memset(window.data(), 0, window.bytes());
  copy_along(axis, tensor, first, window, first - start, end - first);
  return window;
}

std::vector<Named<Tensor>> cut_into_frames(const Stream& stream, const Named<Tensor>& inputs,
                                           std::optional<int64_t> length,
                                           const Named<int64_t>& context) {
  std::vector<Named<Tensor>> frames =
      length ? std::vector<Named<Tensor>>() : unstack(stream, inputs);
  length = length ? length : own_length(stream, inputs);
  if (!frames.empty() || !length) {
    return frames.empty() ? std::vector{inputs} : frames;
  }
  const std::vector<Track> tracks = tracks_of(stream, inputs, *length, context);
  const Track& leader = leading_track(tracks);
  for (int64_t start = 0; start < leader.tensor.shape()[*leader.axis]; start += *length) {
    frames.push_back(frame_at(tracks, start, *length));
  }
  return frames;
}

Named<Tensor> run_in_frames(Stream& stream, const Named<Tensor>& inputs, int64_t length,
                            const Named<int64_t>& context) {
  const std::vector<Track> tracks = tracks_of(stream, inputs, length, context);
  const Track& leader = leading_track(tracks);
  const int64_t total = leader.tensor.shape()[*leader.axis];
  std::vector<std::vector<Tensor>> parts(stream.outputs().size());
  for (int64_t start = 0; start < total; start += length) {
    const Named<Tensor> results = run_frame(stream, tracks, start, length);
    for (size_t index = 0; index < parts.size(); ++index) {
      if (!results[index] || results[index].dtype() == DType::sequence) {
        refuse(
            "--frame cannot join \"{}\", which is a sequence or empty; leave it out with --outputs",
            stream.outputs()[index].name);
      }
      parts[index].push_back(results[index]);
    }
  }

  // Files seldom say which axis of an output is time, so a longer frame is left to show it.
  Named<Tensor> longer;
  try {
    stream.reset();
    longer = run_frame(stream, tracks, 0, 2 * length);
  } catch (const InvalidInput&) {
    longer = {};
  }
  Named<Tensor> outputs;
  for (size_t index = 0; index < parts.size(); ++index) {
    const std::string& name = stream.outputs()[index].name;
    const Joining joining = joining_of(parts[index][0].shape(), longer.find(name), leader, length);
    const Shape last = parts[index].back().shape();
    Tensor joined = join_frames(name, std::move(parts[index]), joining);
    // Where each sample in gives samples out, those that came of the padding can be told apart.
    if (joining.follows_time && last[joining.axis] % length == 0) {
      const int64_t excess = (length - total % length) % length * (last[joining.axis] / length);
      joined = window_of(joined, joining.axis, 0, joined.shape()[joining.axis] - excess);
    }
    outputs.add(name, std::move(joined));
  }
  return outputs;
}

}  // namespace lamina::cli
