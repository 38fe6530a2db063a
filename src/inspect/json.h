// What all reports share.
#pragma once

#include <nlohmann/json.hpp>
#include <string>

namespace lamina {

using Json = nlohmann::ordered_json;

/// Of every report. It grows only when a key goes or changes its meaning.
constexpr int kReportSchema = 1;

/// Bytes in a name that are not UTF-8 become U+FFFD.
inline std::string dump(const Json& json) {
  return json.dump(2, ' ', false, Json::error_handler_t::replace);
}

}  // namespace lamina
