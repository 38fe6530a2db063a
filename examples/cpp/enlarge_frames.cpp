// Enlarges frame after frame in the program's own buffers, as a video pipeline would.
//
//   cmake -S examples/cpp -B build/example -DCMAKE_BUILD_TYPE=Release
//   cmake --build build/example
//   build/example/enlarge_frames examples/upscale/upscale.onnx

#include <lamina/lamina.h>

#include <algorithm>
#include <cstdint>
#include <iomanip>
#include <iostream>
#include <numeric>
#include <vector>

namespace {

constexpr std::int64_t kHeight = 120;
constexpr std::int64_t kWidth = 160;

void enlarge_frames(const char* model) {
  const lamina::Session session(model);

  // Planning, packing and allocating all happen here, once.
  const lamina::Shape shape = {1, 3, kHeight, kWidth};
  lamina::Runner runner = session.prepare({{"image", shape}});

  std::vector<float> frame(3 * kHeight * kWidth);
  std::vector<float> enlarged(4 * frame.size());
  const lamina::Feeds feeds = {{"image", lamina::TensorView(frame.data(), shape)}};
  const lamina::Named<lamina::TensorView> out = {
      {"enlarged", lamina::TensorView(enlarged.data(), {1, 3, 2 * kHeight, 2 * kWidth})}};

  for (int number = 1; number <= 3; ++number) {
    // In place of a camera: a grey that grows lighter.
    std::fill(frame.begin(), frame.end(), 0.25F * static_cast<float>(number));
    const lamina::Shape& size = runner.run(feeds, out).at("enlarged").shape();

    const double sum = std::accumulate(enlarged.begin(), enlarged.end(), 0.0);
    std::cout << "frame " << number << ": " << size[3] << 'x' << size[2] << ", brightness "
              << std::setprecision(2) << sum / static_cast<double>(enlarged.size()) << '\n';
  }
}

}  // namespace

int main(int argc, char** argv) {
  if (argc != 2) {
    std::cerr << "usage: enlarge_frames upscale.onnx\n";
    return 2;
  }
  try {
    enlarge_frames(argv[1]);
  } catch (const lamina::Error& error) {
    std::cerr << error.what() << '\n';
    return 1;
  }
}
