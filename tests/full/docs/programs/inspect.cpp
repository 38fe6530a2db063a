#include <lamina/lamina.h>

int main() {
  const lamina::Session session("model.onnx");
  std::vector<float> pixels(3 * 224 * 224, 1);
  const lamina::Feeds feeds = {{"x", lamina::TensorView(pixels.data(), {1, 3, 224, 224})}};
#include "example_1.h"
  return page.find("ResNet-18") != std::string::npos ? 0 : 1;
}
