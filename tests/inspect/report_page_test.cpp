// What the page does in a browser is tested through the command, in tests/cli.
#include "lamina/report_page.h"

#include <gmock/gmock.h>

#include <nlohmann/json.hpp>

#include "lamina/error.h"

namespace lamina {
namespace {

constexpr std::string_view kOneStep = R"({"steps": [{"kernel": "copy", "backend": "cpu", "ops": [],
  "nodes": [], "inputs": [], "outputs": [], "flops": 0, "bytes": 8}]})";
constexpr std::string_view kOneCheck = R"({"first_failure": null, "steps": [{"kernel": "copy",
  "backend": "cpu", "ops": [], "nodes": [], "inputs": [], "outputs": [], "flops": 0, "bytes": 8,
  "ok": true, "checked": true, "error": 0, "accumulated_error": 0, "tolerance": 1e-4}]})";

/// What a browser takes for the content of the data's element.
std::string data_in_page(const std::string& page) {
  const size_t start = page.find('>', page.find("<script id=\"reports\"")) + 1;
  return page.substr(start, page.find('<', start) - start);
}

auto refuses_page(const std::string& cause) {
  return testing::ThrowsMessage<InvalidInput>(testing::HasSubstr(cause));
}

TEST(ReportPage, HoldsItsReportsAndAnyTitle) {
  const std::string title = "</script><!--<script>\"\\\u2028@reports@";
  const auto data = nlohmann::json::parse(data_in_page(report_page(title, kOneStep, kOneCheck)));
  EXPECT_EQ(data["title"], title);
  EXPECT_EQ(data["profile"], nlohmann::json::parse(kOneStep));
  EXPECT_EQ(data["verification"], nlohmann::json::parse(kOneCheck));
}

TEST(ReportPage, ReplacesBytesThatAreNotUtf8) {
  const auto data = nlohmann::json::parse(data_in_page(report_page("caf\xe9.onnx", kOneStep)));
  EXPECT_EQ(data["title"], "caf\ufffd.onnx");
  EXPECT_FALSE(data.contains("verification"));
}

TEST(ReportPage, RefusesWhatIsNotTheRightReport) {
  EXPECT_THAT([] { report_page("", ""); }, refuses_page("is not JSON"));
  EXPECT_THAT([] { report_page("", "[1]"); }, refuses_page("has no list of steps"));
  EXPECT_THAT([] { report_page("", R"({"steps": [1]})"); }, refuses_page("no \"kernel\""));
  EXPECT_THAT([] { report_page("", std::string(100000, '[')); }, refuses_page("nests too deeply"));
  EXPECT_THAT([] { report_page("", kOneCheck); }, refuses_page("JSON of profile or explain"));
  EXPECT_THAT([] { report_page("", kOneStep, kOneStep); }, refuses_page("JSON of verify"));
}

}  // namespace
}  // namespace lamina
