#include "lamina/report_page.h"

#include <vector>

#include "base/error.h"
#include "inspect/json.h"
#include "inspect/page_template.h"

namespace lamina {
namespace {

/// Reports nest six deep, and writing JSON takes stack for each level.
constexpr int kDeepestReport = 32;

/// A report of which each step has these keys.
Json read_report(std::string_view text, std::string_view source,
                 const std::vector<const char*>& keys) {
  const auto limit_depth = [&](int depth, Json::parse_event_t, const Json&) {
    if (depth > kDeepestReport) {
      fail<InvalidInput>("the page needs the JSON of {}, but this nests too deeply", source);
    }
    return true;
  };
  Json report = Json::parse(text, limit_depth, /*allow_exceptions=*/false);
  if (report.is_discarded()) {
    fail<InvalidInput>("the page needs the JSON of {}, but this is not JSON", source);
  }
  if (!report.contains("steps") || !report["steps"].is_array()) {
    fail<InvalidInput>("the page needs the JSON of {}, but this has no list of steps", source);
  }
  for (const Json& step : report["steps"]) {
    for (const char* key : keys) {
      if (!step.contains(key)) {
        fail<InvalidInput>("the page needs the JSON of {}, but a step has no \"{}\"", source, key);
      }
    }
  }
  return report;
}

/// Inside a script element only "<" can begin markup, and in JSON it occurs only within strings.
std::string script_text(const Json& json) {
  std::string text;
  for (const char letter :
       json.dump(-1, ' ', /*ensure_ascii=*/true, Json::error_handler_t::replace)) {
    text += letter == '<' ? std::string_view("\\u003c") : std::string_view(&letter, 1);
  }
  return text;
}

}  // namespace

std::string report_page(std::string_view title, std::string_view profile,
                        std::string_view verification) {
  Json data{{"title", title}};
  std::vector keys{"kernel", "backend", "ops", "nodes", "inputs", "outputs", "flops", "bytes"};
  data["profile"] = read_report(profile, "profile or explain", keys);
  if (data["profile"].contains("first_failure")) {
    fail<InvalidInput>("the page needs the JSON of profile or explain first, not that of verify");
  }
  if (!verification.empty()) {
    keys.insert(keys.end(), {"ok", "checked", "error", "accumulated_error", "tolerance"});
    data["verification"] = read_report(verification, "verify", keys);
  }
  std::string page(kPageTemplate);
  return page.replace(page.find(kPageDataMark), kPageDataMark.size(), script_text(data));
}

}  // namespace lamina
