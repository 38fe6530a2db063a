#include "picture/tensors.h"

#include <algorithm>
#include <cmath>

#include "elements.h"
#include "messages.h"

namespace lamina::cli {
namespace {

using Extent = std::optional<std::int64_t>;

/// How a value's axes hold a picture: HW, CHW, HWC, NCHW or NHWC.
struct Layout {
  std::size_t rank = 4;
  bool channels_last = false;
  Extent channels;
  Extent height;
  Extent width;
  /// Blue comes first.
  bool reversed = false;
  bool from_bottom = false;

  int picture_channel(const Picture& picture, int channel) const {
    return reversed && picture.channels() >= 3 && channel < 3 ? 2 - channel : channel;
  }

  Shape shape_for(const Picture& picture) const {
    Shape shape{picture.height(), picture.width()};
    if (rank >= 3) {
      shape.insert(channels_last ? shape.end() : shape.begin(), picture.channels());
    }
    if (rank == 4) {
      shape.insert(shape.begin(), 1);
    }
    return shape;
  }

  std::int64_t index_of(const Picture& picture, std::int64_t y, std::int64_t x, int channel) const {
    const std::int64_t pixel = (from_bottom ? picture.height() - 1 - y : y) * picture.width() + x;
    return channels_last ? pixel * picture.channels() + channel
                         : channel * picture.height() * picture.width() + pixel;
  }
};

Layout likely_layout(const ValueInfo& value) {
  if (!value.shape) {
    return {};
  }
  const std::vector<Dimension>& axes = *value.shape;
  const std::size_t rank = axes.size();
  if (rank == 2 && axes[0].size != 1) {
    return {rank, false, 1, axes[0].size, axes[1].size};
  }
  if (rank == 3 || (rank == 4 && axes[0].size.value_or(1) == 1)) {
    const Extent first = axes[rank - 3].size;
    const Extent middle = axes[rank - 2].size;
    const Extent last = axes[rank - 1].size;
    const Layout planar{rank, false, first, middle, last};
    const Layout interleaved{rank, true, last, first, middle};
    // From the likeliest reading to the least.
    if (first == 1 || first == 3) {
      return planar;
    }
    if (last == 1 || last == 3 || (last == 4 && first != 4)) {
      return interleaved;
    }
    if (rank == 3 && !first && middle && last) {
      return {rank, false, 1, middle, last};  // A batch of grey pictures.
    }
    if (first == 4 || !first) {
      return planar;
    }
    if (!last) {
      return interleaved;
    }
  }
  refuse("the model's {} is not one picture of 1, 3 or 4 channels; use a .npy file",
         describe(value));
}

Layout layout_of(const ValueInfo& value, const PictureOptions& options) {
  Layout layout = likely_layout(value);
  layout.reversed = options.channels == Channels::bgr;
  if (const Image* image = options.images.find(value.name); image != nullptr && value.shape) {
    const std::vector<Dimension>& axes = *value.shape;
    // The engine swaps the bytes of BGR pixels, which a model that takes BGR needs undone.
    const bool reversed = image->format.starts_with("bgr") != layout.reversed;
    return {4, true, axes[3].size, axes[1].size, axes[2].size, reversed, image->flip};
  }
  return layout;
}

/// Whether the type holds samples as they are, from 0 to 255.
bool holds_whole_samples(const ValueInfo& value) {
  const DType dtype = value.dtype;
  if (dtype == DType::uint8 || dtype == DType::int32 || dtype == DType::int64) {
    return true;
  }
  if (!is_floating(dtype) && dtype != DType::undefined) {
    refuse("the model's {} has a type that does not hold a picture; use a .npy file",
           describe(value));
  }
  return false;
}

Picture fit_channels(Picture picture, const ValueInfo& input, const Layout& layout,
                     const PictureOptions& options) {
  const bool grey = options.channels == Channels::grey;
  const int channels = layout.channels.value_or(grey ? 1 : 3);
  if (channels == 1 && options.channels && !grey) {
    refuse("the model's {} has one channel; leave out --channels", describe(input));
  }
  if (channels == 1 && std::max(options.mean.size(), options.deviation.size()) > 1) {
    refuse("the model's {} gets one channel; give --mean and --std one value", describe(input));
  }
  if (channels < 4 && has_transparency(picture)) {
    remark("warning: the picture's transparency is dropped, since \"{}\" has no alpha channel",
           input.name);
  }
  if (grey) {
    picture = with_channels(picture, 1);
  }
  if (picture.channels() != channels) {
    picture = with_channels(picture, channels);
  }
  return picture;
}

/// The longer side is rounded down, as in torchvision.
Size resized_size(Size size, const Shape& wanted) {
  if (wanted.size() == 2) {
    return {wanted[0], wanted[1]};
  }
  check_size({wanted[0], wanted[0]});
  const std::int64_t shorter = std::min(size.height, size.width);
  return {size.height * wanted[0] / shorter, size.width * wanted[0] / shorter};
}

Picture fit_size(Picture picture, const PictureOptions& options) {
  if (!options.resize.empty()) {
    picture = resize(picture, resized_size(picture.size(), options.resize), options.filter);
  }
  if (!options.crop.empty()) {
    const Size size{options.crop.front(), options.crop.back()};
    if (size.height > picture.height() || size.width > picture.width()) {
      refuse("--crop {}x{} does not fit in the picture, which is {}x{}; enlarge it with --resize",
             size.height, size.width, picture.height(), picture.width());
    }
    picture = crop_centre(picture, size);
  }
  return picture;
}

void check_fits(const Picture& picture, const ValueInfo& input, const Layout& layout) {
  const std::int64_t height = layout.height.value_or(picture.height());
  const std::int64_t width = layout.width.value_or(picture.width());
  if (height != picture.height() || width != picture.width()) {
    refuse(
        "the picture is {0}x{1} (height x width) but the model takes {2}; stretch it with "
        "--resize {3}x{4}, or keep its proportions with --resize {5} --crop {3}x{4}",
        picture.height(), picture.width(), describe(input), height, width, std::max(height, width));
  }
}

/// Alpha is not normalised.
double for_channel(const std::vector<double>& values, int channel, double neutral) {
  return channel == 3 ? neutral : values[values.size() == 1 ? 0 : channel];
}

/// Some overshoot is usual, so only what suggests another scale is worth a warning.
void warn_of_range(const std::string& name, const Tensor& tensor, double white) {
  const Statistics found = statistics_of(tensor);
  if (found.not_finite > 0) {
    remark("warning: {} values of \"{}\" are not finite", found.not_finite, name);
  }
  if (found.maximum > 2 * white || found.minimum < -white / 2) {
    remark(
        "warning: \"{}\" runs from {:.4g} to {:.4g} and is clipped to 0..{}{}", name, found.minimum,
        found.maximum, white,
        white == 1 && found.maximum > 2 ? "; for a model that gives 0..255, add --range 255" : "");
  }
}

void warn_of_scale(std::string_view flag, const std::vector<double>& values, int range) {
  const double highest = std::ranges::max(values);
  if (range == 1 && highest > 1) {
    remark("warning: {} is read on the scale 0..1; for values on 0..255, add --range 255", flag);
  } else if (range != 1 && highest > 0 && highest < 1) {
    remark("warning: {} is read on the scale 0..255; for values on 0..1, leave out --range", flag);
  }
}

}  // namespace

void warn_of_flags(const PictureOptions& options, bool read, bool written) {
  if (read) {
    warn_of_scale("--mean", options.mean, options.range);
    warn_of_scale("--std", options.deviation, options.range);
    return;
  }
  std::vector<std::string> unused = options.flags;
  if (written) {
    std::erase(unused, "--range");
    if (options.channels != Channels::grey) {
      std::erase(unused, "--channels");
    }
  }
  if (!unused.empty()) {
    remark("warning: no input is a picture, so {} {} no effect", join(unused, ", "),
           unused.size() == 1 ? "has" : "have");
  }
}

Tensor to_tensor(Picture picture, const ValueInfo& input, const PictureOptions& options) {
  const Layout layout = layout_of(input, options);
  const bool whole = holds_whole_samples(input);
  if (whole && options.normalises()) {
    refuse("the model's {} takes samples as they are; leave out --mean and --std", describe(input));
  }
  picture = fit_size(fit_channels(std::move(picture), input, layout, options), options);
  check_fits(picture, input, layout);

  const Tensor tensor(input.dtype, layout.shape_for(picture));
  for (int channel = 0; channel < picture.channels(); ++channel) {
    const int source = layout.picture_channel(picture, channel);
    const double mean = for_channel(options.mean, channel, 0) * Picture::kWhite / options.range;
    const double divisor =
        for_channel(options.deviation, channel, 1) * Picture::kWhite / options.range;
    for (std::int64_t y = 0; y < picture.height(); ++y) {
      for (std::int64_t x = 0; x < picture.width(); ++x) {
        const double sample = picture.pixel(y, x)[source];
        set_element(tensor, layout.index_of(picture, y, x, channel),
                    whole ? std::rint(sample) : (sample - mean) / divisor);
      }
    }
  }
  return tensor;
}

void check_is_picture(const ValueInfo& output) {
  likely_layout(output);
  holds_whole_samples(output);
}

Picture to_picture(const std::string& name, const Tensor& tensor, const PictureOptions& options) {
  const ValueInfo output = info_of(name, tensor);
  const Layout layout = layout_of(output, options);
  const double white = holds_whole_samples(output) ? Picture::kWhite : options.range;
  warn_of_range(name, tensor, white);

  Picture picture({*layout.height, *layout.width}, *layout.channels);
  for (int channel = 0; channel < picture.channels(); ++channel) {
    const int target = layout.picture_channel(picture, channel);
    for (std::int64_t y = 0; y < picture.height(); ++y) {
      for (std::int64_t x = 0; x < picture.width(); ++x) {
        const auto value =
            static_cast<double>(element(tensor, layout.index_of(picture, y, x, channel)));
        picture.pixel(y, x)[target] =
            std::isnan(value) ? 0 : std::clamp(value, 0.0, white) * Picture::kWhite / white;
      }
    }
  }
  return picture;
}

}  // namespace lamina::cli
