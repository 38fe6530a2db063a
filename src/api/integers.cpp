#include "api/integers.h"

#include <fmt/format.h>

#include <algorithm>

#include "api/feeds.h"
#include "api/session_impl.h"
#include "backends/int16/backend.h"
#include "backends/int16/c/export.h"
#include "backends/int16/calibration.h"
#include "backends/int16/edges.h"
#include "backends/int16/lowering/scaling.h"
#include "base/error.h"
#include "base/os.h"
#include "runtime/zero_state.h"

namespace lamina {
namespace {

bool is_state(const Options& options, const std::string& input) {
  return std::ranges::count(options.state, input, &Named<std::string>::Entry::second) > 0;
}

bool runs_plain_loops() {
  return os::environment("LAMINA_INT16_KERNELS") == "reference";
}

int16::Settings settings_of(const Options& options, const Target& target) {
  const Scales& scales = options.scales;
  int16::Settings settings{{scales.inputs.begin(), scales.inputs.end()},
                           {scales.ranges.begin(), scales.ranges.end()},
                           scales.headroom,
                           scales.pwl_error,
                           target.warn};
  // Calibration that was fed zeros in the place of a state knows its range only from the output.
  std::erase_if(settings.input_scales, [&](const auto& entry) {
    const double* range = scales.ranges.find(entry.first);
    return is_state(options, entry.first) && range != nullptr && *range == 0;
  });
  return settings;
}

void check_scaled_inputs(const Graph& graph, const Options& options) {
  const Uses uses(graph);
  std::vector<std::string> real;
  for (const ValueId id : graph.inputs) {
    if (graph.values[id].info.dtype == DType::float32) {
      real.push_back(graph.name(id));
    }
  }
  for (const auto& [name, scale] : options.scales.inputs) {
    if (std::ranges::count(real, name) == 0 && options.constants.find(name) == nullptr) {
      fail<InvalidInput>("scales: the model has no float32 input \"{}\"; it has {}", name,
                         real.empty() ? "none" : fmt::format("\"{}\"", fmt::join(real, "\", \"")));
    }
  }
  for (const ValueId id : graph.inputs) {
    const std::string& name = graph.name(id);
    if (std::ranges::count(real, name) > 0 && !is_state(options, name) &&
        !uses.readers(id).empty() && options.scales.inputs.find(name) == nullptr &&
        options.scales.ranges.find(name) == nullptr) {
      fail<InvalidInput>("scales: the input \"{}\" has no scale; give it one, or calibrate", name);
    }
  }
}

Shape frame_shape(const ValueInfo& input, const Named<Shape>& shapes) {
  if (const Shape* given = shapes.find(input.name)) {
    check_shape(*given);
    check_input_shape(input, *given);
    return *given;
  }
  const auto is_open = [](const Dimension& axis) { return !axis.size; };
  if (!input.shape || input.sequence ||
      std::any_of(input.shape->begin() + (input.shape->size() > 1 ? 1 : 0), input.shape->end(),
                  is_open)) {
    fail<InvalidInput>("the input \"{}\" {} has an open axis, so its shape must be given",
                       input.name, declared_shape(input));
  }
  return shape_with_open_axes(input, 1);
}

}  // namespace

void add_integer_backend(const Options& options, Target& target) {
  const Scales& scales = options.scales;
  const bool has_scales = !scales.inputs.empty() || !scales.ranges.empty();
  if (options.backend != "int16") {
    if (has_scales || options.raw || options.calibrate) {
      fail<InvalidInput>("{} needs the int16 backend, not {}",
                         has_scales    ? "scales"
                         : options.raw ? "raw"
                                       : "calibrate",
                         options.backend);
    }
    return;
  }
  check_scales(scales);
  if (options.calibrate) {
    if (has_scales || options.raw) {
      fail<InvalidInput>("calibration runs in float and finds the scales, so it takes no {}",
                         has_scales ? "scales" : "raw");
    }
    target.backends.push_back(std::make_shared<const int16::Calibrator>());
    // Each tensor is to be seen, and all else falls back on purpose.
    target.fuse = false;
    target.warn = [](std::string_view /*message*/) {};
    return;
  }
  target.backends.push_back(
      int16::make_backend(settings_of(options, target),
                          runs_plain_loops() ? std::nullopt : std::optional(cpu::choose_isa())));
}

bool needs_fingerprint(const Options& options) {
  return options.calibrate || !options.scales.model.empty();
}

void prepare_for_integers(Model& model, const Options& options) {
  if (!options.scales.model.empty() && options.scales.model != model.fingerprint) {
    fail<InvalidInput>(
        "scales: they were made for another model, with the fingerprint {}, and this one has {}; "
        "calibrate it again",
        options.scales.model, model.fingerprint);
  }
  if (!options.calibrate) {
    check_scaled_inputs(model.graph, options);
  }
  int16::mark_edges(model.graph, options.state, options.raw);
}

Scales Session::scales() const {
  const auto* calibrator =
      dynamic_cast<const int16::Calibrator*>(impl_->executable->target().backends[0].get());
  if (calibrator == nullptr) {
    throw InvalidInput("only a session with the option calibrate finds scales");
  }
  const int16::Calibrator::Findings findings = calibrator->findings();
  if (findings.ranges.empty()) {
    throw InvalidInput("calibration needs at least one frame of data, and a model in float32");
  }
  Scales scales{.model = impl_->model.fingerprint};
  // State takes its scale from the ranges, so that it follows the headroom.
  for (const ValueInfo& input : impl_->frame_inputs) {
    if (input.dtype == DType::float32) {
      const auto found = findings.input_ranges.find(input.name);
      const double range = found == findings.input_ranges.end() ? 0 : found->second;
      scales.inputs.add(input.name, int16::scale_for_range(range, scales.headroom));
    }
  }
  for (const auto& [name, range] : findings.ranges) {
    scales.ranges.add(name, range);
  }
  return scales;
}

CSource Session::export_c(const std::string& prefix, const Named<Shape>& shapes) const {
  if (runs_plain_loops()) {
    throw InvalidInput("a model cannot be exported while LAMINA_INT16_KERNELS is set");
  }
  if (!impl_->is_raw) {
    throw InvalidInput("only a session of the int16 backend with the option raw can be exported");
  }
  check_names(shapes, impl_->frame_inputs, "input");
  return watched(impl_->allowance, [&] {
    Tensors frame;
    for (const ValueInfo& input : impl_->frame_inputs) {
      frame.push_back(zero_tensor(input.dtype, frame_shape(input, shapes)));
    }
    std::vector<TensorType> types;
    for (const Tensor& input : impl_->streamer->inputs_for(Tensors(impl_->inputs.size()), frame)) {
      types.push_back({input.dtype(), input.shape()});
    }
    const std::shared_ptr<const Plan> plan = impl_->executable->fixed_plan(types);
    if (plan == nullptr) {
      throw Unsupported("exported C takes and gives only tensors");
    }
    return int16::export_c(*plan, impl_->streamer->model().inputs(), types, impl_->outputs, prefix);
  });
}

}  // namespace lamina
