// DFT and STFT. The last axis of a signal holds a real value, or a real and an imaginary part.
#include <algorithm>
#include <cmath>
#include <variant>

#include "base/watch.h"
#include "ops/checks.h"
#include "ops/family.h"
#include "ops/fourier.h"
#include "ops/movement.h"

namespace lamina {
namespace {

void expect_signal(const Fact& x) {
  expect_floating(x);
  expect_least_rank(x, 2);
  if (x.shape.back() != 1 && x.shape.back() != 2) {
    fail<InvalidInput>("the last axis of {} must have size 1 for real values or 2 for complex ones",
                       x.label());
  }
}

void expect_real_signal(const Fact& x) {
  if (x.shape.back() != 1) {
    fail<InvalidInput>("{} is complex, so its spectrum cannot be one-sided", x.label());
  }
}

int64_t checked_sample_count(int64_t count, std::string_view what) {
  if (count < 1 || count > kMaxElements) {
    fail<InvalidInput>("the {} must be from 1 to 2^40, not {}", what, count);
  }
  return count;
}

double fourier_flops(int64_t transforms, int64_t length) {
  return 5 * static_cast<double>(transforms) * static_cast<double>(length) * std::log2(length);
}

/// Transforms one stretch of a signal after another. Float32 is read and written in place, since a
/// spectrogram is several times as large as its signal.
class SpectrumWriter {
 public:
  SpectrumWriter(const Fact& x, const Fact& y, int64_t length)
      : x_(widened(x.value)),
        y_(y.dtype == DType::float32 ? y.value : Tensor(DType::float64, y.shape)),
        result_(y.value),
        line_(length),
        fourier_(x.shape.back() == 1 ? Transform(RealFourier(length)) : Fourier(length)) {}

  /// The line becomes `count` values of the signal, and then zeros.
  std::span<Complex> read(int64_t first, int64_t step, int64_t count) {
    const int64_t parts = x_.shape().back();
    with_elements(x_, [&](const auto* x) {
      for (int64_t i = 0; i < count; ++i) {
        const auto* value = x + (first + i * step) * parts;
        line_[i] = Complex(value[0], parts == 2 ? value[1] : 0);
      }
    });
    std::fill(line_.begin() + count, line_.end(), 0);
    return line_;
  }

  void transform() {
    std::visit([&](auto& fourier) { fourier.transform(line_); }, fourier_);
  }

  void write(int64_t first, int64_t step, int64_t count) const {
    const int64_t parts = y_.shape().back();
    with_elements(y_, [&](auto* y) {
      for (int64_t i = 0; i < count; ++i) {
        auto* value = y + (first + i * step) * parts;
        value[parts - 1] = line_[i].imag();
        value[0] = line_[i].real();
      }
    });
  }

  void finish() const {
    if (y_.data() != result_.data()) {
      store(std::span<const double>(y_.data<double>(), y_.size()), result_);
    }
  }

 private:
  using Transform = std::variant<Fourier, RealFourier>;

  static Tensor widened(const Tensor& x) {
    return x.dtype() == DType::float32 ? x : make_tensor(x.shape(), to_doubles(x));
  }

  template <class Visitor>
  static void with_elements(const Tensor& tensor, const Visitor& visit) {
    if (tensor.dtype() == DType::float32) {
      visit(tensor.data<float>());
    } else {
      visit(tensor.data<double>());
    }
  }

  Tensor x_;
  Tensor y_;
  Tensor result_;
  std::vector<Complex> line_;
  Transform fourier_;
};

/// Inputs: signal, the length to cut or pad it to (optional), axis (optional).
class Dft final : public Operator {
 public:
  explicit Dft(const Node& node)
      : inverse_(flag(node.attributes, "inverse")), one_sided_(flag(node.attributes, "onesided")) {}

  Need need(std::size_t input) const override { return data_then_parameters(input); }

  std::vector<TensorType> infer(const Arguments& inputs) const override {
    const Fact& x = inputs[0];
    expect_signal(x);
    if (one_sided_ && !inverse_) {
      expect_real_signal(x);
    }
    if (one_sided_ && inverse_ && x.shape.back() != 2) {
      fail<InvalidInput>("the one-sided spectrum {} must be complex", x.label());
    }
    const int64_t length = length_of(inputs);
    Shape shape = x.shape;
    shape[axis_of(inputs)] = one_sided_ && !inverse_ ? length / 2 + 1 : length;
    shape.back() = one_sided_ && inverse_ ? 1 : 2;
    return one_output(x.dtype, std::move(shape));
  }

  void run(const Arguments& inputs, const Arguments& outputs) const override {
    const int64_t length = length_of(inputs);
    const Lanes from(Sizes(inputs[0].shape).first(inputs[0].rank() - 1), axis_of(inputs));
    const Lanes to(Sizes(outputs[0].shape).first(inputs[0].rank() - 1), axis_of(inputs));
    SpectrumWriter writer(inputs[0], outputs[0], length);
    for (int64_t lane = 0; lane < to.count(); ++lane) {
      note_work(length);
      const std::span<Complex> line =
          writer.read(from.at(lane, 0), from.inner, std::min(from.length, length));
      for (int64_t k = 1; one_sided_ && inverse_ && 2 * k < length; ++k) {
        line[length - k] = std::conj(line[k]);
      }
      writer.transform();
      if (inverse_) {
        // The inverse is the same transform with the frequencies negated.
        std::ranges::reverse(line.subspan(1));
        for (Complex& value : line) {
          value /= static_cast<double>(length);
        }
      }
      writer.write(to.at(lane, 0), to.inner, to.length);
    }
    writer.finish();
  }

  double flops(const Arguments& inputs, const Arguments& outputs) const override {
    const Fact& y = outputs[0];
    return fourier_flops(y.size() / y.shape.back() / y.shape[axis_of(inputs)], length_of(inputs));
  }

 private:
  static int64_t axis_of(const Arguments& inputs) {
    const Fact& x = inputs[0];
    const int64_t axis = resolve_axis(inputs.has(2) ? integer_scalar(inputs[2]) : -2, x);
    if (axis == x.rank() - 1) {
      fail<InvalidInput>("the last axis of {} holds the parts of a value, not a signal", x.label());
    }
    return axis;
  }

  int64_t length_of(const Arguments& inputs) const {
    const int64_t size = inputs[0].shape[axis_of(inputs)];
    const int64_t implied = one_sided_ && inverse_ ? 2 * (size - 1) : size;
    return checked_sample_count(inputs.has(1) ? integer_scalar(inputs[1]) : implied,
                                "length of the transform");
  }

  bool inverse_;
  bool one_sided_;
};

/// Inputs: signal [batch, samples, 1 or 2], the step between frames, window (optional), the length
/// of a frame (optional). The result is [batch, frames, frequencies, 2].
class Stft final : public Operator {
 public:
  explicit Stft(const Node& node) : one_sided_(flag(node.attributes, "onesided", true)) {}

  Need need(std::size_t input) const override {
    return input == 1 || input == 3 ? Need::elements_for_shape : Need::elements;
  }

  std::vector<TensorType> infer(const Arguments& inputs) const override {
    const Fact x = signal_of(inputs);
    expect_rank(x, 3);
    expect_signal(x);
    if (one_sided_) {
      expect_real_signal(x);
    }
    const int64_t step = checked_sample_count(integer_scalar(inputs[1]), "step between frames");
    const int64_t length = frame_length(inputs);
    if (inputs.has(2)) {
      expect_same_type(x, inputs[2]);
      expect_exact_shape(inputs[2], {length});
    }
    if (x.shape[1] < length) {
      fail<InvalidInput>("{} is shorter than a frame of {} samples", inputs[0].label(), length);
    }
    const int64_t frames = (x.shape[1] - length) / step + 1;
    return one_output(x.dtype, {x.shape[0], frames, one_sided_ ? length / 2 + 1 : length, 2});
  }

  void run(const Arguments& inputs, const Arguments& outputs) const override {
    const int64_t step = integer_scalar(inputs[1]);
    const int64_t length = frame_length(inputs);
    const int64_t frames = outputs[0].shape[1];
    const int64_t bins = outputs[0].shape[2];
    const std::vector<double> window =
        inputs.has(2) ? to_doubles(inputs[2].value) : std::vector<double>();
    SpectrumWriter writer(signal_of(inputs), outputs[0], length);
    for (int64_t i = 0; i < inputs[0].shape[0] * frames; ++i) {
      note_work(length);
      const std::span<Complex> line =
          writer.read(i / frames * inputs[0].shape[1] + i % frames * step, 1, length);
      for (std::size_t j = 0; j < window.size(); ++j) {
        line[j] *= window[j];
      }
      writer.transform();
      writer.write(i * bins, 1, bins);
    }
    writer.finish();
  }

  double flops(const Arguments& inputs, const Arguments& outputs) const override {
    return fourier_flops(outputs[0].shape[0] * outputs[0].shape[1], frame_length(inputs));
  }

 private:
  /// PyTorch writes a real signal without its last axis.
  static Fact signal_of(const Arguments& inputs) {
    Fact x = inputs[0];
    if (x.rank() == 2) {
      x.shape.push_back(1);
      x.value = x.value ? reshaped(x.value, x.shape) : Tensor();
    }
    return x;
  }

  static int64_t frame_length(const Arguments& inputs) {
    const int64_t implied = inputs.has(2) ? inputs[2].size() : inputs[0].shape[1];
    return checked_sample_count(inputs.has(3) ? integer_scalar(inputs[3]) : implied,
                                "length of a frame");
  }

  bool one_sided_;
};

}  // namespace

Family spectrum_operators() {
  return {
      {"DFT", 1, 3, 1, factory<Dft>},
      {"STFT", 2, 4, 1, factory<Stft>},
  };
}

}  // namespace lamina
