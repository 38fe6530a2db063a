#include "job.h"

#include "frames.h"
#include "messages.h"

namespace lamina::cli {
namespace {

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

}  // namespace

Job::Job(const Request& request)
    : request_(request),
      options_(options_of(request)),
      session_(request.model, options_),
      outputs_(session_.stream().outputs()) {
  if (request.labels) {
    labels_.emplace(*request.labels, outputs_);
  }
}

Material Job::read(const Request& request, const Destination* destination) const {
  Material material = material_for(session_, options_, request, Missing::refused,
                                   destination != nullptr && destination->is_picture());
  if (destination != nullptr && destination->is_sound() && !material.rate) {
    refuse("-o {} needs a sample rate: add --rate", *request.output);
  }
  return material;
}

Named<Tensor> Job::run(const Material& material) const {
  Stream stream = session_.stream(feeds_of(material.initial));
  return request_.frame ? run_in_frames(stream, material.frames, *request_.frame, options_.context)
                        : stream.run(feeds_of(material.frames));
}

RunResult Job::conclude(const Named<Tensor>& outputs, const Material& material,
                        const std::optional<std::string>& path) const {
  RunResult result{plain_tensors(outputs)};
  if (labels_) {
    const std::string& name = outputs_[0].name;
    result.rankings = labels_->rank(name, result.outputs.at(name), request_.top);
  }
  if (path) {
    // Only now is it known how many items each sequence has.
    const Destination destination(*path, infos_of(result.outputs));
    destination.write(result.outputs, picture_options(request_, options_),
                      material.rate.value_or(0));
    result.files = destination.files();
  }
  return result;
}

}  // namespace lamina::cli
