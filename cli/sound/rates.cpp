#include "sound/rates.h"

#include <limits>

#include "elements.h"
#include "messages.h"
#include "text.h"

namespace lamina::cli {
namespace {

bool names_a_rate(const std::string& name) {
  std::string word = lower_case(name);
  std::erase_if(word, [](char letter) { return letter == '_' || letter == '-' || letter == ' '; });
  return word == "sr" || word == "fs" || word == "rate" || word == "samplerate" ||
         word == "samplingrate";
}

}  // namespace

std::optional<int> settle_rate(std::optional<int> heard, const SoundOptions& options,
                               const Named<Constant>& constants, const Named<Tensor>& inputs,
                               const std::map<std::string, std::string>& metadata) {
  std::optional<int> stated;
  const auto consider = [&](const std::string& name, Number rate) {
    // A small number of that name is more likely a speed.
    constexpr int kLeastRate = 1000;
    if (stated || !names_a_rate(name) ||
        !(rate >= kLeastRate && rate <= std::numeric_limits<int>::max())) {
      return;
    }
    stated = static_cast<int>(rate);
    if (heard && heard != stated) {
      remark(
          "warning: the sound has {} samples a second, but the model's \"{}\" is {}; --rate {} "
          "would convert it",
          *heard, name, *stated, *stated);
    }
  };
  const auto consider_tensor = [&](const std::string& name, const Tensor& tensor) {
    consider(name, tensor.size() == 1 ? element(tensor, 0) : 0);
  };
  for (const auto& [name, constant] : constants) {
    consider_tensor(name, constant.value);
  }
  for (const auto& [name, tensor] : inputs) {
    consider_tensor(name, tensor);
  }
  for (const auto& [name, text] : metadata) {
    consider(name, parse_numbers(text).value_or(std::vector<double>(1))[0]);
  }
  return options.output_rate ? options.output_rate
         : heard             ? heard
         : options.rate      ? options.rate
                             : stated;
}

}  // namespace lamina::cli
