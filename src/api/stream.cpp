#include <algorithm>
#include <atomic>
#include <deque>

#include "api/feeds.h"
#include "api/interface.h"
#include "api/session_impl.h"
#include "base/error.h"
#include "base/remote.h"
#include "lamina/session.h"

namespace lamina {
namespace {

/// One thread's use of a stream.
class StreamTurn {
 public:
  explicit StreamTurn(std::atomic<bool>& busy) : busy_(busy) {
    if (busy.exchange(true, std::memory_order_acquire)) {
      throw Error("another thread is using this stream: a stream serves one at a time");
    }
  }
  ~StreamTurn() { busy_.store(false, std::memory_order_release); }
  StreamTurn(const StreamTurn&) = delete;
  StreamTurn& operator=(const StreamTurn&) = delete;

 private:
  std::atomic<bool>& busy_;
};

}  // namespace

void Session::Impl::prepare_streams(const Options& options) {
  streamer.emplace(StreamModel(model.graph, *executable, stream_inputs(options, inputs, outputs)));
  for (const StreamInput& input : streamer->model().inputs()) {
    if (input.is_state()) {
      continue;
    }
    ValueInfo& frame = frame_inputs.emplace_back(input.info);
    if (input.context > 0 && frame.shape && frame.shape->back().size) {
      *frame.shape->back().size -= input.context;
    }
  }
  for (size_t index = 0; index < outputs.size(); ++index) {
    if (streamer->model().is_result(index)) {
      frame_outputs.push_back(outputs[index]);
    }
    state_outputs.push_back(!streamer->model().is_result(index));
  }
}

class Stream::Impl {
 public:
  Impl(std::shared_ptr<const Session::Impl> owner, const Feeds& state)
      : session(std::move(owner)),
        streamer(*session->streamer),
        initial(adopt(state)),
        carried(initial) {}

  /// A checked copy of the caller's state.
  Tensors adopt(const Feeds& state) const {
    std::vector<ValueInfo> declared;
    std::vector<size_t> places;
    for (size_t index = 0; index < session->inputs.size(); ++index) {
      const StreamInput& input = streamer.model().inputs()[index];
      if (input.is_state() || input.context > 0) {
        places.push_back(index);
        declared.push_back(input.info);
      }
    }
    check_names(state, declared, "state");
    Tensors tensors(session->inputs.size());
    for (size_t place = 0; place < places.size(); ++place) {
      ValueInfo& info = declared[place];
      const TensorView* given = state.find(info.name);
      if (given == nullptr) {
        continue;
      }
      if (const int64_t samples = streamer.model().inputs()[places[place]].context; samples > 0) {
        if (!info.shape) {
          info.shape.emplace(std::max<size_t>(given->shape().size(), 1));
        }
        info.shape->back() = {samples};
      }
      try {
        tensors[places[place]] = find_feed(state, info).copy();
      } catch (const Error&) {
        rethrow_with_context("the stream's state");
      }
    }
    return tensors;
  }

  Tensors inputs_for(const Feeds& feeds) const {
    for (const StreamInput& input : streamer.model().inputs()) {
      if (input.is_state() && feeds.find(input.info.name) != nullptr) {
        fail<InvalidInput>(
            "the input \"{}\" is the stream's state; assign that instead of feeding it",
            input.info.name);
      }
    }
    return streamer.inputs_for(carried, session->gather(feeds, session->frame_inputs));
  }

  Named<Tensor> results_among(Tensors outputs) const {
    Named<Tensor> results;
    for (size_t index = 0; index < outputs.size(); ++index) {
      if (streamer.model().is_result(index)) {
        results.add(session->outputs[index].name, std::move(outputs[index]));
      }
    }
    return results;
  }

  const std::shared_ptr<const Session::Impl> session;
  const Streamer& streamer;
  const Tensors initial;
  Tensors carried;
  std::atomic<bool> busy = false;
};

Stream::Stream(std::unique_ptr<Impl> impl) : impl_(std::move(impl)) {}
Stream::Stream(Stream&&) noexcept = default;
Stream& Stream::operator=(Stream&&) noexcept = default;
Stream::~Stream() = default;

const std::vector<ValueInfo>& Stream::inputs() const {
  return impl_->session->frame_inputs;
}

const std::vector<ValueInfo>& Stream::outputs() const {
  return impl_->session->frame_outputs;
}

Named<Tensor> Stream::run(const Feeds& feeds) {
  const StreamTurn turn(impl_->busy);
  return watched(impl_->session->allowance, [&] {
    Tensors inputs = impl_->inputs_for(feeds);
    Tensors outputs = impl_->session->executable->run(inputs, {}, impl_->session->state_outputs);
    Tensors next = impl_->streamer.carry(std::move(inputs), outputs);
    Named<Tensor> results = impl_->results_among(std::move(outputs));
    impl_->carried = std::move(next);
    return results;
  });
}

Named<Tensor> Stream::state() const {
  const StreamTurn turn(impl_->busy);
  return watched(impl_->session->allowance, [&] {
    Tensors tensors = impl_->streamer.snapshot(impl_->carried);
    Named<Tensor> state;
    for (size_t index = 0; index < tensors.size(); ++index) {
      if (tensors[index]) {
        state.add(impl_->session->inputs[index].name, std::move(tensors[index]));
      }
    }
    return state;
  });
}

void Stream::set_state(const Feeds& state) {
  const StreamTurn turn(impl_->busy);
  impl_->carried = watched(impl_->session->allowance, [&] { return impl_->adopt(state); });
}

void Stream::reset() {
  const StreamTurn turn(impl_->busy);
  impl_->carried = watched(impl_->session->allowance, [&] { return impl_->initial; });
}

Stream Session::stream(const Feeds& initial) const {
  return Stream(
      watched(impl_->allowance, [&] { return std::make_unique<Stream::Impl>(impl_, initial); }));
}

std::vector<Named<Tensor>> Session::run_streams(const std::vector<Stream*>& streams,
                                                const std::vector<Feeds>& feeds) const {
  if (streams.size() != feeds.size()) {
    fail<InvalidInput>("{} streams need as many frames, not {}", streams.size(), feeds.size());
  }
  return watched(impl_->allowance, [&] {
    std::vector<Stream::Impl*> members;
    members.reserve(streams.size());
    for (const Stream* stream : streams) {
      if (stream == nullptr || stream->impl_ == nullptr || stream->impl_->session != impl_) {
        fail<InvalidInput>("stream {} is not one of this session's", members.size());
      }
      members.push_back(stream->impl_.get());
    }
    std::vector<Stream::Impl*> sorted = members;
    std::ranges::sort(sorted);
    if (std::ranges::adjacent_find(sorted) != sorted.end()) {
      throw InvalidInput(
          "a stream is given twice, but each frame needs the state of the one before");
    }

    std::deque<StreamTurn> turns;
    std::vector<Tensors> inputs(members.size());
    for (size_t index = 0; index < members.size(); ++index) {
      turns.emplace_back(members[index]->busy);
      try {
        inputs[index] = members[index]->inputs_for(feeds[index]);
        // The batch is put together on the host.
        std::ranges::transform(inputs[index], inputs[index].begin(), on_host);
      } catch (const Error&) {
        rethrow_with_context(fmt::format("stream {}", index));
      }
    }
    std::vector<Tensors> outputs = impl_->streamer->batcher().run(inputs);
    std::vector<Tensors> next(members.size());
    std::vector<Named<Tensor>> results(members.size());
    for (size_t index = 0; index < members.size(); ++index) {
      try {
        next[index] = impl_->streamer->carry(std::move(inputs[index]), outputs[index]);
      } catch (const Error&) {
        rethrow_with_context(fmt::format("stream {}", index));
      }
      results[index] = members[index]->results_among(std::move(outputs[index]));
    }
    for (size_t index = 0; index < members.size(); ++index) {
      members[index]->carried = std::move(next[index]);
    }
    return results;
  });
}

}  // namespace lamina
