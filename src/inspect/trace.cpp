#include "inspect/trace.h"

#include <fmt/format.h>

namespace lamina {
namespace {

/// All is on one track, that of the thread which calls the steps.
Json trace_event(const char* phase, std::string name, Json arguments) {
  return {{"name", std::move(name)},
          {"ph", phase},
          {"pid", 1},
          {"tid", 1},
          {"args", std::move(arguments)}};
}

double microseconds(int64_t nanoseconds) {
  return static_cast<double>(nanoseconds) / 1000;
}

Json trace_slice(const char* category, std::string name, const TimedSpan& span, Json arguments) {
  Json event = trace_event("X", std::move(name), std::move(arguments));
  event["cat"] = category;
  event["ts"] = microseconds(span.start);
  event["dur"] = microseconds(span.end - span.start);
  return event;
}

/// Such as "x float32 [1,3,224,224]". A viewer would give each size a line of its own.
Json tensors_in_words(const Json& tensors) {
  Json list = Json::array();
  for (const Json& tensor : tensors) {
    list.push_back(fmt::format("{} {} {}", tensor.at("name").get<std::string>(),
                               tensor.at("dtype").get<std::string>(), tensor.at("shape").dump()));
  }
  return list;
}

Json trace_arguments(size_t number, const Json& step) {
  Json arguments{{"step", number},
                 {"inputs", tensors_in_words(step.at("inputs"))},
                 {"outputs", tensors_in_words(step.at("outputs"))}};
  for (const char* key : {"nodes", "ops", "backend", "flops", "bytes", "reason"}) {
    if (step.contains(key)) {
      arguments[key] = step[key];
    }
  }
  return arguments;
}

}  // namespace

Json describe_trace(const Timings& timings, const Json& steps) {
  Json events = Json::array();
  events.push_back(trace_event("M", "process_name", {{"name", "lamina"}}));
  events.push_back(trace_event("M", "thread_name", {{"name", "steps"}}));
  auto next = timings.traced_steps.begin();
  for (const TimedSpan& run : timings.traced_runs) {
    events.push_back(trace_slice("run", "run", run, {{"run", run.number}}));
    for (; next != timings.traced_steps.end() && next->end <= run.end; ++next) {
      const Json& step = steps.at(next->number);
      events.push_back(
          trace_slice("step", step.at("kernel"), *next, trace_arguments(next->number, step)));
      events.push_back(trace_event("C", "arena", {{"live_bytes", step.at("live_bytes")}}));
      events.back()["ts"] = microseconds(next->start);
    }
  }
  return {{"displayTimeUnit", "ms"}, {"traceEvents", std::move(events)}};
}

}  // namespace lamina
