#include "inspect/workload.h"

#include <algorithm>

#include "lamina/error.h"

namespace lamina {

Workload::Workload(const Model& model, const Executable& executable, std::vector<Tensor> inputs,
                   const std::vector<std::string>* textures)
    : executable_(executable), inputs_(std::move(inputs)) {
  if (textures == nullptr) {
    return;
  }
  if (executable.target().backends[0]->name() != "gles" || textures->empty()) {
    throw InvalidInput("a texture needs the gles backend, and an image that is rgba or bgra");
  }
  const Accelerator& device = *executable.target().accelerator();
  const auto is_texture = [&](ValueId id) {
    return std::ranges::count(*textures, model.graph.name(id)) > 0;
  };
  const std::vector<Tensor> results = executable.run(inputs_);
  for (size_t index = 0; index < results.size(); ++index) {
    staying_.push_back(is_texture(model.graph.outputs[index]));
    screens_.push_back(staying_.back() ? device.make_texture(results[index].shape()) : Tensor());
  }
  for (size_t index = 0; index < inputs_.size(); ++index) {
    if (inputs_[index] && is_texture(model.graph.inputs[index])) {
      const Tensor texture = device.make_texture(inputs_[index].shape());
      device.write_texture(inputs_[index], texture);
      inputs_[index] = texture;
    }
  }
}

void Workload::run(StepObserver* observer) const {
  const Accelerator* device = executable_.target().accelerator();
  if (screens_.empty()) {
    executable_.run(inputs_, {.observer = observer});
    return;
  }
  std::vector<Tensor> inputs = inputs_;
  for (Tensor& input : inputs) {
    input = input.place() == Place::texture ? device->read_texture(input) : input;
  }
  const std::vector<Tensor> results = executable_.run(inputs, {.observer = observer}, staying_);
  for (size_t index = 0; index < results.size(); ++index) {
    if (screens_[index]) {
      device->write_texture(results[index], screens_[index]);
    }
  }
  device->wait();
}

}  // namespace lamina
