#include "labels.h"

#include <algorithm>
#include <cmath>
#include <locale>

#include "elements.h"
#include "files.h"
#include "messages.h"
#include "text.h"

namespace lamina::cli {
namespace {

constexpr std::string_view kByteOrderMark = "\xEF\xBB\xBF";

/// A null is valid UTF-8, but in a text file it means UTF-16.
bool is_utf8_text(std::string_view text) {
  using Decoder = std::codecvt<char32_t, char8_t, std::mbstate_t>;
  const std::u8string units(text.begin(), text.end());
  std::mbstate_t state{};
  const int valid = std::use_facet<Decoder>(std::locale::classic())
                        .length(state, units.data(), units.data() + units.size(), units.size());
  return valid == text.size() && text.find('\0') == std::string_view::npos;
}

std::vector<std::string> parse_labels(std::string_view text) {
  if (!is_utf8_text(text)) {
    refuse("it is not UTF-8 text; save it as UTF-8, with one label on each line");
  }
  if (text.starts_with(kByteOrderMark)) {
    text.remove_prefix(kByteOrderMark.size());
  }
  std::vector<std::string> labels;
  for (const std::string_view line : split(text, "\r\n")) {
    if (!line.empty()) {
      labels.emplace_back(line);
    }
  }
  return labels;
}

/// The shape is [classes] or [batch, classes], with any further axes of size one.
std::int64_t count_classes(const std::string& name, const Tensor& scores) {
  const Shape& shape = scores.shape();
  if (is_floating(scores.dtype()) && !shape.empty() && scores.size() > 0) {
    const auto first = shape.begin() + (shape.size() > 1 ? 1 : 0);
    if (std::count_if(first, shape.end(), [](std::int64_t size) { return size > 1; }) <= 1) {
      return *std::max_element(first, shape.end());
    }
  }
  refuse("--labels needs a floating-point score for each class, but the model gives {}",
         describe(info_of(name, scores)));
}

/// The whole batch decides, so that all its items are read alike.
bool are_probabilities(const Tensor& scores) {
  const Statistics found = statistics_of(scores);
  return found.not_finite == 0 && found.minimum >= 0 && found.maximum <= 1;
}

void apply_softmax(std::vector<double>& scores) {
  const double highest = std::ranges::max(scores);
  double sum = 0;
  for (double& score : scores) {
    score = std::exp(score - highest);
    sum += score;
  }
  for (double& score : scores) {
    score /= sum;
  }
}

}  // namespace

Labels::Labels(std::string path, const std::vector<ValueInfo>& outputs) : path_(std::move(path)) {
  if (outputs.size() != 1) {
    refuse("--labels needs one output, and the model gives {}; pick one with --outputs",
           names_of(outputs));
  }
  if (outputs[0].sequence || outputs[0].optional) {
    refuse("--labels needs a tensor of scores, and \"{}\" is a sequence or an optional",
           outputs[0].name);
  }
  const std::string text = read_file(path_);
  labels_ = about_file(path_, [&] { return parse_labels(text); });
}

Rankings Labels::rank(const std::string& name, const Tensor& scores, int top) const {
  const std::int64_t classes = count_classes(name, scores);
  if (classes != labels_.size()) {
    refuse("\"{}\" has {} labels, but {} scores {} classes; it needs a line for each, and no other",
           path_, labels_.size(), describe(info_of(name, scores)), classes);
  }
  const bool needs_softmax = !are_probabilities(scores);
  Rankings rankings;
  for (std::int64_t first = 0; first < scores.size(); first += classes) {
    std::vector<double> row(classes);
    for (std::int64_t index = 0; index < classes; ++index) {
      row[index] = static_cast<double>(element(scores, first + index));
    }
    // Ranked by score, since softmax rounds the unlikely classes all to zero.
    std::vector<double> probabilities = row;
    if (needs_softmax) {
      apply_softmax(probabilities);
    }
    if (std::ranges::any_of(probabilities, [](double value) { return std::isnan(value); })) {
      refuse("the classes cannot be ranked: \"{}\" has scores that are not finite", name);
    }
    std::vector<Class>& ranking = rankings.emplace_back();
    for (std::int64_t index = 0; index < classes; ++index) {
      ranking.push_back({index, labels_[index], row[index], probabilities[index]});
    }
    std::ranges::sort(ranking, {},
                      [](const Class& one) { return std::pair(-one.score, one.index); });
    ranking.resize(std::min<std::int64_t>(top, classes));
  }
  return rankings;
}

}  // namespace lamina::cli
