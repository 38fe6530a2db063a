#include <lamina/deform_conv.h>

#include <functional>
#include <numeric>

int main() {
  std::vector<std::vector<float>> memory;
  const auto filled = [&](const lamina::Shape& shape, float value) {
    const int size = std::accumulate(shape.begin(), shape.end(), 1, std::multiplies());
    return lamina::TensorView(memory.emplace_back(size, value).data(), shape);
  };
  const auto with_gradient = [&](const lamina::Shape& shape, float value) {
    return std::pair{filled(shape, value), filled(shape, 1)};
  };
  const auto [x, dx] = with_gradient({1, 4, 8, 8}, 1);
  const auto [offset, doffset] = with_gradient({1, 18, 8, 8}, 0);
  const auto [weight, dweight] = with_gradient({2, 4, 3, 3}, 1);
  const auto [bias, dbias] = with_gradient({2}, 1);
  const auto [mask, dmask] = with_gradient({1, 9, 8, 8}, 1);
  const auto [y, dy] = with_gradient({1, 2, 8, 8}, 0);
#include "example_1.h"
  constexpr int kInnerPixel = 27;
  const auto at = [](const lamina::TensorView& view, int index) {
    return static_cast<const float*>(view.data())[index];
  };
  return at(y, kInnerPixel) == 37 && at(dx, kInnerPixel) == 18 && at(dbias, 0) == 64 ? 0 : 1;
}
