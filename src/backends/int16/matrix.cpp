#include "backends/int16/matrix.h"

#include <bit>
#include <cstring>

#include "base/shape.h"

namespace lamina::int16 {

Matrix::Matrix(const Form& form, FunctionRef<int16_t(int64_t, int64_t)> weight,
               const std::vector<int32_t>& biases)
    : form_(form),
      section_(form.is_depthwise ? form.outputs : form.outputs / form.groups),
      biases_(form.outputs / section_ * round_up(section_, kPanel)) {
  const int64_t terms = form.is_level ? 1 : form.terms;
  weights_ =
      Tensor(DType::int16, {std::ssize(biases_), form.is_depthwise ? terms : round_up(terms, 2)});
  std::memset(weights_.data(), 0, weights_.bytes());
  for (int64_t output = 0; output < form.outputs; ++output) {
    biases_[padded(output)] = biases[output];
    auto* first = const_cast<int16_t*>(address(output, 0));
    const int64_t row = std::ssize(biases_);
    for (int64_t term = 0; term < terms; ++term) {
      first[form.is_depthwise ? term * row : term / 2 * 2 * kPanel + term % 2] =
          weight(output, term);
    }
  }
  if (!form.is_depthwise) {
    weigh_blocks();
  }
}

bool Matrix::operator==(const Matrix& other) const {
  return form_ == other.form_ && biases_ == other.biases_ &&
         std::memcmp(weights_.data(), other.weights_.data(), weights_.bytes()) == 0;
}

int64_t Matrix::padded(int64_t output) const {
  return output / section_ * round_up(section_, kPanel) + output % section_;
}

const int16_t* Matrix::address(int64_t output, int64_t term) const {
  const auto* first = static_cast<const int16_t*>(weights_.data());
  const int64_t place = padded(output);
  if (form_.is_depthwise) {
    return first + (form_.is_level ? 0 : term * std::ssize(biases_)) + place;
  }
  const int64_t pair = place / kPanel * divide_up(form_.terms, 2) + term / 2;
  return first + (pair * kPanel + place % kPanel) * 2 + term % 2;
}

void Matrix::weigh_blocks() {
  const int64_t pairs = divide_up(form_.terms, 2);
  std::vector<int64_t> blocks(std::bit_ceil(static_cast<size_t>(pairs)));
  heaviest_.resize(std::bit_width(blocks.size()));
  for (int64_t output = 0; output < form_.outputs; ++output) {
    const int16_t* next = address(output, 0);
    std::ranges::fill(blocks, 0);
    for (int64_t pair = 0; pair < pairs; ++pair, next += 2 * kPanel) {
      blocks[pair] = std::abs(next[0]) + std::abs(next[1]);
    }
    for (size_t level = 0; level < heaviest_.size(); ++level) {
      for (size_t block = 0; block < blocks.size() >> level; ++block) {
        blocks[block] = level == 0 ? blocks[block] : blocks[2 * block] + blocks[2 * block + 1];
        heaviest_[level] = std::max(heaviest_[level], blocks[block]);
      }
    }
  }
}

int64_t Matrix::safe_pairs(int64_t peak) const {
  size_t level = 0;
  while (level + 1 < heaviest_.size() &&
         heaviest_[level + 1] * peak <= std::numeric_limits<int32_t>::max()) {
    ++level;
  }
  return int64_t{1} << level;
}

}  // namespace lamina::int16
