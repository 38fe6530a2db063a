#include "commands.h"

#include <chrono>

#include "destination.h"
#include "labels.h"
#include "messages.h"

namespace lamina::cli {
namespace {

using Clock = std::chrono::steady_clock;

double milliseconds_since(Clock::time_point start) {
  return std::chrono::duration<double, std::milli>(Clock::now() - start).count();
}

Session load(const Request& request) {
  Options options = request.session;
  options.warn = [](std::string_view message) { remark("warning: {}", message); };
  return Session(request.model, options);
}

Named<Tensor> inputs_for(const Session& session, const Request& request, Missing missing,
                         bool writes_picture = false) {
  LoadedInputs inputs = load_inputs(session.inputs(), request.inputs, request.picture, missing);
  warn_of_flags(request.picture, inputs.has_picture, writes_picture);
  return std::move(inputs.tensors);
}

}  // namespace

void run(const Request& request) {
  const Session session = load(request);
  std::optional<Destination> destination;
  if (request.output) {
    destination.emplace(*request.output, session.outputs());
  }
  std::optional<Labels> labels;
  if (request.labels) {
    labels.emplace(*request.labels, session.outputs());
  }

  const Named<Tensor> inputs =
      inputs_for(session, request, Missing::refused, destination && destination->is_picture());
  RunResult result{session.run(feeds_of(inputs))};
  if (labels) {
    result.rankings = labels->rank(session.outputs()[0].name, result.outputs[0], request.top);
  }
  if (destination) {
    destination->write(result.outputs, request.picture);
    result.files = destination->files();
  }
  report_run(result, request.style);
}

void info(const Request& request) {
  report_info(load(request).info(), request.style);
}

void explain(const Request& request) {
  const Session session = load(request);
  const Named<Tensor> inputs = inputs_for(session, request, Missing::random);
  report_explanation(session.explain(feeds_of(inputs)), request.style);
}

void bench(const Request& request) {
  const Clock::time_point before_load = Clock::now();
  const Session session = load(request);
  const double load_ms = milliseconds_since(before_load);

  const Named<Tensor> inputs = inputs_for(session, request, Missing::random);
  const Feeds feeds = feeds_of(inputs);
  const Clock::time_point before_run = Clock::now();
  session.run(feeds);
  const double first_run_ms = milliseconds_since(before_run);

  report_bench({session.profile(feeds, request.profile), load_ms, first_run_ms}, request.steps,
               request.style);
}

}  // namespace lamina::cli
