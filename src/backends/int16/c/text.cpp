#include "backends/int16/c/text.h"

#include "base/error.h"

namespace lamina::int16 {

void CText::open(std::string_view head) {
  line("{} {{", head);
  ++depth_;
}

void CText::close_to(int depth) {
  while (depth_ > depth) {
    --depth_;
    line("}}");
  }
}

std::string CText::loop(std::string counter, int64_t count) {
  if (count == 1) {
    return "0";
  }
  open(fmt::format("for (int32_t {0} = 0; {0} < {1}; ++{0})", counter, count));
  return counter;
}

std::vector<std::string> CText::loops(std::string_view stem, Sizes shape) {
  std::vector<std::string> counters;
  counters.reserve(shape.size());
  for (const int64_t size : shape) {
    counters.push_back(loop(fmt::format("{}{}", stem, counters.size()), size));
  }
  return counters;
}

std::string weighted_sum(std::span<const std::string> counters, Sizes factors, int64_t constant) {
  std::string sum;
  const auto add = [&](int64_t factor, const std::string& term) {
    sum += (sum.empty() ? (factor < 0 ? "-" : "") : (factor < 0 ? " - " : " + ")) + term;
  };
  for (size_t index = 0; index < counters.size(); ++index) {
    const int64_t size = std::abs(factors[index]);
    if (counters[index] != "0" && size != 0) {
      add(factors[index],
          size == 1 ? counters[index] : fmt::format("{} * {}", counters[index], size));
    }
  }
  if (constant != 0 || sum.empty()) {
    add(constant, std::to_string(std::abs(constant)));
  }
  return sum;
}

std::string_view c_type(DType dtype, std::string_view name) {
  if (dtype != DType::int16 && dtype != DType::int32) {
    fail<Unsupported>("exported C has only 16-bit and 32-bit integers, and \"{}\" is {}", name,
                      name_of(dtype));
  }
  return dtype == DType::int16 ? "int16_t" : "int32_t";
}

std::string CNames::add(std::string_view stem, std::string_view name) {
  // With the prefix, this stays within the 63 characters that C99 tells apart.
  constexpr size_t kLongest = 28;
  std::string plain(stem);
  for (const char letter : name) {
    const bool is_upper = letter >= 'A' && letter <= 'Z';
    if (is_upper || (letter >= 'a' && letter <= 'z') || (letter >= '0' && letter <= '9')) {
      plain += is_upper ? static_cast<char>(letter - 'A' + 'a') : letter;
    } else if (plain.back() != '_') {
      plain += '_';
    }
  }
  plain.resize(std::min(plain.size(), kLongest));
  plain.erase(plain.find_last_not_of('_') + 1);
  std::string unique = plain;
  for (int number = 2; !taken_.insert(unique).second; ++number) {
    unique = fmt::format("{}_{}", plain, number);
  }
  return unique;
}

}  // namespace lamina::int16
