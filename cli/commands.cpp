#include "commands.h"

#include <algorithm>
#include <chrono>

#include "baseline.h"
#include "files.h"
#include "frames.h"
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
