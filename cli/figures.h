// What the printing of all reports shares: JSON, and its values in words.
#pragma once

#include <nlohmann/json.hpp>
#include <string>
#include <string_view>

namespace lamina::cli {

using Json = nlohmann::ordered_json;

/// Of the library's reports, and of those that the command puts together.
constexpr int kSchema = 1;

std::string dump(const Json& json);
void print_json(const Json& json);

/// A string without its quotes, "?" for null, and anything else as JSON spells it.
std::string text_of(const Json& json);

std::string join_texts(const Json& array, std::string_view separator);

/// Of an object that has a shape, such as "[1,3,224,224]".
std::string shape_of(const Json& value);

/// Such as "46.8 MB".
std::string with_prefix(double amount, std::string_view unit);

/// Such as "1.250 ms".
std::string milliseconds(double time);

/// Such as "1 step" and "2 steps".
std::string counted(std::size_t count, std::string_view noun);

}  // namespace lamina::cli
