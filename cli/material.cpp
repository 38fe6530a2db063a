#include "material.h"

#include <algorithm>

#include "messages.h"
#include "sound/rates.h"

namespace lamina::cli {

Options options_of(const Request& request) {
  Options options = request.session;
  apply_settings(request.settings, options);
  options.warn = [](std::string_view message) { remark("warning: {}", message); };
  return options;
}

PictureOptions picture_options(const Request& request, const Options& options) {
  PictureOptions picture = request.picture;
  picture.images = options.images;
  return picture;
}

Material material_for(const Session& session, const Options& options, const Request& request,
                      Missing missing, bool writes_picture) {
  std::vector<ValueInfo> declared = session.stream().inputs();
  const std::size_t frame_inputs = declared.size();
  for (const ValueInfo& input : session.inputs()) {
    if (std::ranges::count(declared, input.name, &ValueInfo::name) == 0) {
      declared.emplace_back(input).optional = true;
    }
  }
  const LoadedInputs loaded = load_inputs(
      declared, request.inputs, picture_options(request, options), missing, options.limits);
  if (!request.is_repeat) {
    warn_of_flags(request.picture, loaded.has_picture, writes_picture);
  }
  if (!request.is_repeat && request.inputs.sound.mono && !loaded.rate) {
    remark("warning: --mono has no effect, since no input is a WAV file");
  }
  Material material{.rate = settle_rate(loaded.rate, request.inputs.sound, options.constants,
                                        loaded.tensors, session.metadata())};
  for (std::size_t index = 0; index < declared.size(); ++index) {
    if (const Tensor* tensor = loaded.tensors.find(declared[index].name)) {
      (index < frame_inputs ? material.frames : material.initial)
          .add(declared[index].name, *tensor);
    }
  }
  return material;
}

}  // namespace lamina::cli
