#include "page.h"

#include <filesystem>

#include "files.h"
#include "lamina/report_page.h"

namespace lamina::cli {

PageFile::PageFile(std::optional<std::string> path, const std::string& model)
    : path_(std::move(path)), title_(std::filesystem::path(model).filename().string()) {}

void PageFile::write(std::string_view profile, std::string_view verification) const {
  if (path_) {
    StagedFile(*path_, report_page(title_, profile, verification)).commit();
  }
}

void PageFile::profile_and_write(const Session& session, const Feeds& feeds,
                                 std::string_view verification) const {
  if (path_) {
    // The fewest runs whose median survives two disturbed ones.
    write(session.profile(feeds, {.warmup = 1, .runs = 5}), verification);
  }
}

}  // namespace lamina::cli
