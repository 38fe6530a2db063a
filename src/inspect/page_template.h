// The report page without its data. The build makes it of the files in page/.
#pragma once

#include <string_view>

namespace lamina {

/// HTML that has `kPageDataMark` once, where the reports go.
extern const std::string_view kPageTemplate;

inline constexpr std::string_view kPageDataMark = "@reports@";

}  // namespace lamina
