#include "commands.h"

#include <algorithm>
#include <chrono>

#include "baseline.h"
#include "destination.h"
#include "files.h"
#include "frames.h"
#include "labels.h"
#include "material.h"
#include "messages.h"
#include "page.h"
#include "report_files.h"
#include "step_tables.h"
#include "verdict.h"

namespace lamina::cli {
namespace {

using Clock = std::chrono::steady_clock;

double milliseconds_since(Clock::time_point start) {
  return std::chrono::duration<double, std::milli>(Clock::now() - start).count();
}

/// What the session is fed in a stream's first frame.
Named<Tensor> first_inputs(const Session& session, const Options& options, const Request& request) {
  const Material material = material_for(session, options, request, Missing::random);
  Named<Tensor> inputs;
  for (const auto& [name, frame] : material.frames) {
    const std::int64_t* samples = options.context.find(name);
    const Shape& shape = frame.shape();
    inputs.add(name, samples == nullptr || shape.empty()
                         ? frame
                         : window_of(frame, shape.size() - 1, -*samples, shape.back() + *samples));
  }
  for (const auto& [name, state] : session.stream(feeds_of(material.initial)).state()) {
    if (inputs.find(name) == nullptr) {
      inputs.add(name, state);
    }
  }
  return inputs;
}

/// Each item of a sequence becomes an output of its own, and an empty optional none.
Named<Tensor> plain_tensors(const Named<Tensor>& outputs) {
  Named<Tensor> plain;
  for (const auto& [name, output] : outputs) {
    if (!output || (output.dtype() == DType::sequence && output.size() == 0)) {
      remark("the output \"{}\" is empty", name);
    } else if (output.dtype() != DType::sequence) {
      plain.add(name, output);
    }
    for (std::int64_t item = 0; output.dtype() == DType::sequence && item < output.size(); ++item) {
      std::string label = fmt::format("{}.{}", name, item);
      while (outputs.find(label) != nullptr) {
        label += "_";
      }
      plain.add(label, output.data<Tensor>()[item]);
    }
  }
  return plain;
}

std::vector<ValueInfo> infos_of(const Named<Tensor>& tensors) {
  std::vector<ValueInfo> infos;
  infos.reserve(tensors.size());
  for (const auto& [name, tensor] : tensors) {
    infos.push_back(info_of(name, tensor));
  }
  return infos;
}

std::optional<Baseline> baseline_of(const Request& request, std::optional<double> max_slowdown) {
  return request.baseline ? std::optional(Baseline(*request.baseline, max_slowdown)) : std::nullopt;
}

/// Prints a report of `explain` or `bench`, and how it compares.
void present(Json& report, std::optional<Baseline>& baseline, Style style,
             const std::function<void()>& print_text) {
  if (baseline) {
    baseline->compare(report);
  }
  if (style == Style::json) {
    print_json(report);
  } else {
    print_text();
    if (baseline) {
      baseline->print();
    }
  }
  if (baseline) {
    baseline->conclude();
  }
}

}  // namespace

void run(const Request& request) {
  const Options options = options_of(request);
  const Session session(request.model, options);
  const std::vector<ValueInfo> outputs = session.stream().outputs();
  std::optional<Destination> destination;
  if (request.output) {
    destination.emplace(*request.output, outputs);
  }
  std::optional<Labels> labels;
  if (request.labels) {
    labels.emplace(*request.labels, outputs);
  }

  const Material material = material_for(session, options, request, Missing::refused,
                                         destination && destination->is_picture());
  if (destination && destination->is_sound() && !material.rate) {
    refuse("-o {} needs a sample rate: add --rate", *request.output);
  }
  Stream stream = session.stream(feeds_of(material.initial));
  RunResult result{plain_tensors(
      request.frame ? run_in_frames(stream, material.frames, *request.frame, options.context)
                    : stream.run(feeds_of(material.frames)))};
  if (labels) {
    result.rankings =
        labels->rank(outputs[0].name, result.outputs.at(outputs[0].name), request.top);
  }
  if (destination) {
    // Only now is it known how many items each sequence has.
    destination.emplace(*request.output, infos_of(result.outputs));
    destination->write(result.outputs, picture_options(request, options),
                       material.rate.value_or(0));
    result.files = destination->files();
  }
  report_run(result, request.style);
}

void info(const Request& request) {
  report_info(Session(request.model, options_of(request)).info(), request.style);
}

void explain(const Request& request) {
  check_report_files(request);
  std::optional<Baseline> baseline = baseline_of(request, std::nullopt);
  const PageFile page(request.html, request.model);
  const Options options = options_of(request);
  const Session session(request.model, options);
  const Named<Tensor> inputs = first_inputs(session, options, request);
  Json report = Json::parse(session.explain(feeds_of(inputs), request.explain));
  page.profile_and_write(session, feeds_of(inputs));
  present(report, baseline, request.style, [&] { print_explanation(report); });
}

void verify(const Request& request) {
  check_report_files(request);
  const PageFile page(request.html, request.model);
  const Options options = options_of(request);
  const Session session(request.model, options);
  const Named<Tensor> inputs = first_inputs(session, options, request);
  const Named<Tensor> expected = load_expected(session.outputs(), request.expected);
  if (!request.expected.empty() && request.inputs.files.empty() && !inputs.empty()) {
    remark("warning: --expect has no -i, so the inputs are made up");
  }
  VerifyOptions checks{request.tolerance, feeds_of(expected)};
  Json reduced;
  if (request.reduce) {
    checks.reduced = [&](std::string_view file) {
      StagedFile(*request.reduce, file).commit();
      reduced = *request.reduce;
    };
  }
  Json report = Json::parse(session.verify(feeds_of(inputs), checks));
  page.profile_and_write(session, feeds_of(inputs), report.dump());
  report["reduced"] = reduced;
  if (request.style == Style::json) {
    print_json(report);
  } else {
    print_verification(report);
  }
  if (!report.at("ok")) {
    throw Difference(first_difference(report));
  }
}

void bench(const Request& request) {
  check_report_files(request);
  std::optional<Baseline> baseline = baseline_of(request, request.max_slowdown);
  const PageFile page(request.html, request.model);
  const Options options = options_of(request);
  const Clock::time_point before_load = Clock::now();
  const Session session(request.model, options);
  const double load_ms = milliseconds_since(before_load);

  const Named<Tensor> inputs = first_inputs(session, options, request);
  const Feeds feeds = feeds_of(inputs);
  const Clock::time_point before_run = Clock::now();
  session.run(feeds);
  const double first_run_ms = milliseconds_since(before_run);

  Json report = Json::parse(session.profile(feeds, request.profile));
  report["load_ms"] = load_ms;
  report["first_run_ms"] = first_run_ms;
  if (request.trace) {
    StagedFile(*request.trace, report.at("trace").dump() + "\n").commit();
    report.erase("trace");
  }
  page.write(report.dump());
  present(report, baseline, request.style, [&] { print_bench(report, request.steps); });
}

}  // namespace lamina::cli
