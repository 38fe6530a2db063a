#include "inspect/verify.h"

#include <algorithm>
#include <cmath>

#include "base/elements.h"
#include "base/error.h"
#include "inspect/difference.h"
#include "inspect/excerpt.h"
#include "inspect/json.h"
#include "inspect/steps.h"
#include "inspect/verifier.h"
#include "onnx/writer.h"

namespace lamina {
namespace {

/// 40 dB.
constexpr double kIntegerTolerance = 1e-2;

/// An exact result gets 200 dB, since JSON has no infinity.
double decibels_of(double error) {
  return -20 * std::log10(std::max(error, 1e-10));
}

Json describe_finding(const Finding& finding, const Target& target) {
  const Judgement& judgement = finding.judgement;
  Json json{{"ok", judgement.is_ok},
            {"checked", judgement.is_checked},
            {"error", judgement.error},
            {"accumulated_error", finding.accumulated_error},
            {"tolerance", judgement.tolerance},
            {"sensitive", judgement.is_sensitive},
            {"non_finite", finding.has_non_finite}};
  if (target.backends[0]->is_in_integers()) {
    const auto if_checked = [&](double error) {
      return judgement.is_checked ? Json(decibels_of(error)) : Json();
    };
    json.update({{"snr_db", if_checked(judgement.error)},
                 {"accumulated_snr_db",
                  finding.is_inside_node ? Json() : if_checked(finding.accumulated_error)}});
  }
  if (!judgement.is_ok) {
    json["difference"] = judgement.reason;
  }
  return json;
}

Json compare_with_expected(const std::string& name, const Tensor& got, const Tensor& expected,
                           std::optional<double> tolerance, DType precision) {
  const double error = relative_error(got, expected);
  const double allowed =
      is_floating(got.dtype())
          ? tolerance.value_or(std::max({tolerance_of(got.dtype()), tolerance_of(expected.dtype()),
                                         tolerance_of(precision)}))
          : 0;
  Json json{{"name", name}, {"ok", error <= allowed}, {"error", error}, {"tolerance", allowed}};
  if (error > allowed) {
    json["difference"] = describe_difference(name, got, expected);
  }
  return json;
}

void hand_over_fault(const Model& model, const Verifier::Fault& fault, const Target& target,
                     const VerifyOptions& options) {
  std::string file;
  try {
    if (fault.derivation.facts.empty()) {
      throw Unsupported("it is a copy or a part of a node, or the reference refuses its inputs");
    }
    file = onnx::write_model(make_excerpt(model, *fault.graph, fault.derivation, fault.outputs));
  } catch (const Unsupported& error) {
    target.warn(fmt::format("step {} cannot be reduced: {}", fault.step, error.what()));
    return;
  }
  options.reduced(file);
}

}  // namespace

std::string verify(const Model& model, const Executable& executable, std::span<const Tensor> inputs,
                   const VerifyOptions& options) {
  if (options.tolerance && !(*options.tolerance >= 0 && *options.tolerance < kMismatch)) {
    fail<InvalidInput>("a tolerance must be from 0 to below {}, not {}", kMismatch,
                       *options.tolerance);
  }
  const Target& target = executable.target();
  const DType precision = working_type(target);
  const std::optional<double> tolerance = target.backends[0]->is_in_integers()
                                              ? options.tolerance.value_or(kIntegerTolerance)
                                              : options.tolerance;
  Verifier verifier(tolerance, precision, target.threads);
  const std::vector<Tensor> results = executable.run(inputs, {.observer = &verifier});

  Json steps = describe_steps(model, verifier.plans);
  for (size_t index = 0; index < steps.size(); ++index) {
    steps[index].update(describe_finding(verifier.findings[index], target));
  }
  Json outputs = Json::array();
  Json expected = Json::array();
  for (size_t index = 0; index < results.size(); ++index) {
    const std::string& name = model.graph.name(model.graph.outputs[index]);
    outputs.push_back({{"name", name}});
    outputs.back().update(describe_finding(verifier.examine_output(index, results[index]), target));
    if (const TensorView* wanted = options.expected.find(name)) {
      expected.push_back(
          compare_with_expected(name, results[index], wanted->copy(), tolerance, precision));
    }
  }
  const auto& fault = verifier.first_fault;
  if (fault && options.reduced) {
    hand_over_fault(model, *fault, target, options);
  }
  const auto are_ok = [](const Json& list) {
    return std::ranges::all_of(list, [](const Json& entry) { return entry["ok"].get<bool>(); });
  };
  return dump(
      {{"schema", kReportSchema},
       {"backend", target.backends[0]->name()},
       {"ok", !fault && are_ok(outputs) && are_ok(expected)},
       {"first_failure", fault ? Json(fault->step) : Json()},
       {"first_non_finite", verifier.first_non_finite ? Json(*verifier.first_non_finite) : Json()},
       {"outputs", outputs},
       {"expected", expected},
       {"steps", steps}});
}

}  // namespace lamina
