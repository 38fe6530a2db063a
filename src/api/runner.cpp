#include <algorithm>
#include <cstring>

#include "api/feeds.h"
#include "api/session_impl.h"
#include "backends/gpu/backend.h"
#include "base/error.h"
#include "base/remote.h"
#include "base/strided.h"
#include "lamina/cuda.h"
#include "lamina/session.h"
#include "ops/sequence.h"

namespace lamina {
namespace {

using Timeout = std::optional<std::chrono::duration<double>>;

/// The addresses from a view's lowest byte to just past its highest.
std::pair<std::intptr_t, std::intptr_t> extent(const TensorView& view) {
  const auto size = static_cast<int64_t>(size_of(view.dtype()));
  auto low = reinterpret_cast<std::intptr_t>(view.data());
  if (element_count(view.shape()) == 0) {
    return {0, 0};
  }
  std::intptr_t high = low + size;
  for (size_t axis = 0; axis < view.shape().size(); ++axis) {
    const int64_t reach = (view.shape()[axis] - 1) * view.strides()[axis] * size;
    (reach < 0 ? low : high) += reach;
  }
  return {low, high};
}

/// For the caller's CUDA memory, the view with its address and strides. Hosts and devices share one
/// space of addresses.
const TensorView& addressed(const TensorView& view) {
  const gpu::Foreign* foreign = gpu::Foreign::of(view);
  return foreign != nullptr ? foreign->view : view;
}

bool may_overlap(const TensorView& view, const Named<TensorView>& others, const void* except) {
  return std::ranges::any_of(others, [&](const auto& entry) {
    const auto a = extent(addressed(view));
    const auto b = extent(addressed(entry.second));
    return &entry.second != except && a.first < b.second && b.first < a.second;
  });
}

void copy_view(const TensorView& from, const TensorView& to) {
  copy_strided(from.shape(), size_of(from.dtype()), from.data(), from.strides(),
               const_cast<void*>(to.data()), to.strides());
}

bool is_all_on_host(const Named<TensorView>& views) {
  return std::ranges::all_of(views,
                             [](const auto& entry) { return entry.second.place() == Place::host; });
}

void check_buffer(const TensorView& buffer, std::string_view name, DType dtype) {
  check_address(buffer, name);
  if (buffer.place() == Place::device) {
    fail<InvalidInput>("the buffer for \"{}\" is another run's result on a device", name);
  }
  if (!buffer.writable()) {
    fail<InvalidInput>("the buffer for \"{}\" is read-only", name);
  }
  if (buffer.dtype() != dtype) {
    fail<InvalidInput>("the buffer for \"{}\" must be {}, not {}", name, name_of(dtype),
                       name_of(buffer.dtype()));
  }
  for (size_t axis = 0; axis < buffer.shape().size(); ++axis) {
    if (buffer.strides()[axis] == 0 && buffer.shape()[axis] > 1 &&
        element_count(buffer.shape()) > 0) {
      fail<InvalidInput>("the buffer for \"{}\" repeats its elements along axis {}", name, axis);
    }
  }
}

void check_buffer_shape(const TensorView& buffer, std::string_view name, const Shape& shape) {
  if (buffer.shape() != shape) {
    fail<InvalidInput>("the buffer for \"{}\" must have the shape {}, not {}", name,
                       to_string(shape), to_string(buffer.shape()));
  }
}

}  // namespace

class Runner::Impl {
 public:
  Impl(std::shared_ptr<const Session::Impl> session, std::vector<TensorType> inputs)
      : session_(std::move(session)),
        input_types_(std::move(inputs)),
        outputs_(session_->infer_outputs(input_types_)),
        plan_(session_->executable->fixed_plan(input_types_)) {
    if (plan_ == nullptr) {
      session_->executable->first_plan(input_types_);
      return;
    }
    Feeds zeros;
    for (size_t index = 0; index < input_types_.size(); ++index) {
      const Tensor& tensor = staged_inputs_.emplace_back(input_types_[index]).tensor;
      std::memset(tensor.data(), 0, tensor.bytes());
      zeros.add(session_->inputs[index].name, tensor);
    }
    for (size_t index = 0; index < outputs_.size(); ++index) {
      results_.add(outputs_[index].name, staged_outputs_.emplace_back(plan_->outputs[index]).view);
    }
    input_data_.resize(staged_inputs_.size());
    output_data_.resize(staged_outputs_.size());
    try {
      run_watched(zeros, {});  // Starts the workers and touches the arena's pages.
    } catch (const InvalidInput&) {
      return;  // Zeros are no input for this model, as when it divides integers by them.
    }
  }

  const std::vector<ValueInfo>& outputs() const { return outputs_; }
  void cancel() { cancelled_ = true; }

  const Named<TensorView>& run(const Feeds& feeds, const Named<TensorView>& out, Timeout timeout) {
    cancelled_ = false;
    watched(session_->allowance, [&] { run_watched(feeds, out); }, {timeout, &cancelled_});
    return results_;
  }

 private:
  void run_watched(const Feeds& feeds, const Named<TensorView>& out) {
    const RunControl control{.context = &context_};
    check_names(feeds, session_->inputs, "input");
    check_names(out, outputs_, "output");
    for (size_t index = 0; index < input_types_.size(); ++index) {
      const ValueInfo& input = session_->inputs[index];
      const Shape& shape = find_feed(feeds, input).shape();
      if (!is_container(input_types_[index].dtype) && shape != input_types_[index].shape) {
        fail<InvalidInput>("this runner was prepared for \"{}\" {}, not {}", input.name,
                           to_string(input_types_[index].shape), to_string(shape));
      }
    }
    if (plan_ != nullptr && is_all_on_host(feeds) && is_all_on_host(out)) {
      run_plan(feeds, out, control);
    } else {
      run_segments(feeds, out, control);
    }
  }

  /// Dense memory of the runner's own for one input or output.
  struct Staging {
    explicit Staging(const TensorType& type) : tensor(type.dtype, type.shape), view(tensor) {}

    Tensor tensor;
    TensorView view;
  };

  void run_plan(const Feeds& feeds, const Named<TensorView>& out, const RunControl& control) {
    for (size_t index = 0; index < input_data_.size(); ++index) {
      const TensorView& feed = feeds.at(session_->inputs[index].name);
      // A feed may be the last run's result, which this run overwrites.
      const bool direct = is_dense(feed.shape(), feed.strides()) && !is_staged_output(feed);
      if (!direct) {
        copy_view(feed, staged_inputs_[index].view);
      }
      input_data_[index] = direct ? feed.data() : staged_inputs_[index].view.data();
    }
    for (size_t index = 0; index < output_data_.size(); ++index) {
      const Staging& own = staged_outputs_[index];
      const TensorView* buffer = out.find(outputs_[index].name);
      output_data_[index] = own.tensor.data();
      if (buffer != nullptr) {
        check_buffer(*buffer, outputs_[index].name, own.tensor.dtype());
        check_buffer_shape(*buffer, outputs_[index].name, own.tensor.shape());
        if (is_staged_output(*buffer)) {
          fail<InvalidInput>("the buffer for \"{}\" is the runner's own memory; leave it out",
                             outputs_[index].name);
        }
        if (is_dense(buffer->shape(), buffer->strides()) && !may_overlap(*buffer, feeds, nullptr) &&
            !may_overlap(*buffer, out, buffer)) {
          output_data_[index] = const_cast<void*>(buffer->data());
        }
      }
    }
    context_.execute(*plan_, input_data_, output_data_, control);
    for (size_t index = 0; index < output_data_.size(); ++index) {
      const TensorView* buffer = out.find(outputs_[index].name);
      if (buffer != nullptr && buffer->data() != output_data_[index]) {
        copy_view(staged_outputs_[index].view, *buffer);
      }
      results_[index] = buffer != nullptr ? *buffer : staged_outputs_[index].view;
    }
  }

  bool is_staged_output(const TensorView& view) const {
    const auto range = extent(view);
    return std::ranges::any_of(staged_outputs_, [&](const Staging& own) {
      return range.first < extent(own.view).second && extent(own.view).first < range.second;
    });
  }

  /// The buffer as a tensor, if it is the caller's CUDA memory and the plan may write it directly.
  Tensor home_for(size_t output, const Feeds& feeds, const Named<TensorView>& out) const {
    const std::string& name = outputs_[output].name;
    const TensorView* buffer = out.find(name);
    if (buffer == nullptr || gpu::Foreign::of(*buffer) == nullptr) {
      return {};
    }
    const Tensor home = Remote::tensor(buffer->dtype(), buffer->shape(), Remote::of(*buffer));
    const Accelerator* device = session_->executable->target().accelerator();
    if (device == nullptr || !device->holds(home)) {
      fail<InvalidInput>(
          "the buffer for \"{}\" is on a CUDA device that this session does not run on", name);
    }
    if (plan_ == nullptr) {
      return {};
    }
    check_buffer(addressed(*buffer), name, plan_->outputs[output].dtype);
    check_buffer_shape(*buffer, name, plan_->outputs[output].shape);
    return may_overlap(*buffer, feeds, nullptr) || may_overlap(*buffer, out, buffer) ? Tensor()
                                                                                     : home;
  }

  void run_segments(const Feeds& feeds, const Named<TensorView>& out, RunControl control) {
    Executable::Staying staying;
    std::vector<Tensor> homes;
    for (const ValueInfo& output : outputs_) {
      const TensorView* buffer = out.find(output.name);
      staying.push_back(buffer != nullptr && (buffer->place() == Place::texture ||
                                              gpu::Foreign::of(*buffer) != nullptr));
      homes.push_back(home_for(homes.size(), feeds, out));
    }
    if (plan_ != nullptr) {
      control.homes = homes;
    }
    const std::vector<Tensor> tensors =
        session_->executable->run(session_->gather(feeds), control, staying);
    Named<TensorView> results;
    for (size_t index = 0; index < tensors.size(); ++index) {
      const std::string& name = outputs_[index].name;
      const TensorView* buffer = out.find(name);
      results.add(name,
                  buffer != nullptr ? deliver(tensors[index], *buffer, name) : tensors[index]);
    }
    results_ = std::move(results);
  }

  /// Copies an output of any shape into the buffer, and gives a view of it there.
  TensorView deliver(const Tensor& tensor, const TensorView& buffer, std::string_view name) const {
    if (buffer.place() == Place::texture) {
      const Accelerator& device = session_->texture_device(name);
      if (buffer.shape() != tensor.shape()) {
        fail<InvalidInput>("\"{}\" came out as {}, but its texture is {}", name,
                           to_string(tensor.shape()), to_string(buffer.shape()));
      }
      device.write_texture(tensor,
                           Remote::tensor(buffer.dtype(), buffer.shape(), Remote::of(buffer)));
      return buffer;
    }
    if (is_container(tensor.dtype())) {
      fail<InvalidInput>("\"{}\" is a sequence or an empty optional, which takes no buffer", name);
    }
    const TensorView& room = addressed(buffer);
    check_buffer(room, name, tensor.dtype());
    const bool exact = buffer.shape() == tensor.shape();
    if (!exact && (!is_dense(room.shape(), room.strides()) ||
                   element_count(buffer.shape()) < tensor.size())) {
      fail<InvalidInput>("\"{}\" came out as {}; its buffer {} must be dense and that large", name,
                         to_string(tensor.shape()), to_string(buffer.shape()));
    }
    TensorView view =
        exact ? room : TensorView(tensor.dtype(), const_cast<void*>(room.data()), tensor.shape());
    const gpu::Foreign* foreign = gpu::Foreign::of(buffer);
    if (foreign == nullptr || tensor.size() == 0) {
      copy_view(tensor, view);
      return view;
    }
    view = exact ? buffer
                 : cuda_view(view.dtype(), const_cast<void*>(view.data()), view.shape(), {},
                             foreign->stream);
    if (gpu::Foreign::of(tensor) != foreign) {
      gpu::write_foreign(*session_->executable->target().backends[0], tensor,
                         *gpu::Foreign::of(view));
    }
    return view;
  }

  const std::shared_ptr<const Session::Impl> session_;
  const std::vector<TensorType> input_types_;
  const std::vector<ValueInfo> outputs_;
  std::atomic<bool> cancelled_ = false;
  Named<TensorView> results_;

  /// Null if a shape depends on data.
  const std::shared_ptr<const Plan> plan_;

  Context context_;
  std::vector<Staging> staged_inputs_;
  std::vector<Staging> staged_outputs_;
  std::vector<const void*> input_data_;
  std::vector<void*> output_data_;
};

Runner Session::prepare(const Named<Shape>& shapes) const {
  check_names(shapes, impl_->inputs, "input");
  std::vector<TensorType> types;
  for (const ValueInfo& input : impl_->inputs) {
    if (input.sequence || input.optional) {
      types.emplace_back();  // Its form is not known before a run.
      continue;
    }
    const Shape* given = shapes.find(input.name);
    const std::optional<Shape> shape = given != nullptr ? *given : fixed_shape(input);
    if (!shape) {
      fail<InvalidInput>("prepare needs a shape for the input \"{}\" {}", input.name,
                         declared_shape(input));
    }
    check_shape(*shape);
    check_input_shape(input, *shape);
    types.push_back({input.dtype, *shape});
  }
  return Runner(watched(impl_->allowance,
                        [&] { return std::make_unique<Runner::Impl>(impl_, std::move(types)); }));
}

Runner::Runner(std::unique_ptr<Impl> impl) : impl_(std::move(impl)) {}
Runner::Runner(Runner&&) noexcept = default;
Runner& Runner::operator=(Runner&&) noexcept = default;
Runner::~Runner() = default;

const std::vector<ValueInfo>& Runner::outputs() const {
  return impl_->outputs();
}

const Named<TensorView>& Runner::run(const Feeds& feeds, const Named<TensorView>& out,
                                     Timeout timeout) {
  return impl_->run(feeds, out, timeout);
}

void Runner::cancel() {
  impl_->cancel();
}

}  // namespace lamina
