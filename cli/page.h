// The file of --html.
#pragma once

#include <optional>
#include <string>
#include <string_view>

#include "lamina/session.h"

namespace lamina::cli {

/// Without a path it does nothing.
class PageFile {
 public:
  PageFile(std::optional<std::string> path, const std::string& model);

  void write(std::string_view profile, std::string_view verification = {}) const;

  /// For a command that has timed nothing: takes a short profile first.
  void profile_and_write(const Session& session, const Feeds& feeds,
                         std::string_view verification = {}) const;

 private:
  std::optional<std::string> path_;
  std::string title_;
};

}  // namespace lamina::cli
