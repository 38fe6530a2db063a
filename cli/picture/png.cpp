#include <png.h>

#include <cstring>
#include <memory>
#include <new>

#include "messages.h"
#include "picture/codecs.h"

namespace lamina::cli {
namespace {

[[noreturn]] void on_error(png_structp /*png*/, const char* message) {
  refuse("the PNG file is damaged: {}", message);
}

/// libpng warns of chunks that do not change the pixels, such as a faulty colour profile.
void ignore_warning(png_structp /*png*/, const char* /*message*/) {}

void read_bytes(png_structp png, png_bytep destination, std::size_t count) {
  auto& rest = *static_cast<std::string_view*>(png_get_io_ptr(png));
  if (rest.size() < count) {
    refuse("the PNG file is cut off");
  }
  std::memcpy(destination, rest.data(), count);
  rest.remove_prefix(count);
}

struct Reader {
  Reader() = default;
  ~Reader() { png_destroy_read_struct(&png, &info, nullptr); }
  Reader(const Reader&) = delete;
  Reader& operator=(const Reader&) = delete;

  png_structp png =
      png_create_read_struct(PNG_LIBPNG_VER_STRING, nullptr, on_error, ignore_warning);
  png_infop info = png_create_info_struct(png);
};

int orientation_of(const Reader& reader) {
  png_uint_32 length = 0;
  png_bytep exif = nullptr;
  if (png_get_eXIf_1(reader.png, reader.info, &length, &exif) == 0) {
    return 1;
  }
  return exif_orientation({reinterpret_cast<const char*>(exif), length});
}

}  // namespace

bool is_png(std::string_view bytes) {
  return bytes.starts_with("\x89PNG");
}

Picture decode_png(std::string_view bytes) {
  const Reader reader;
  const auto [png, info] = std::pair(reader.png, reader.info);
  if (info == nullptr) {
    throw std::bad_alloc();
  }
  png_set_read_fn(png, &bytes, read_bytes);
  // By default a damaged optional chunk is dropped, and with it transparency or orientation.
  png_set_crc_action(png, PNG_CRC_ERROR_QUIT, PNG_CRC_ERROR_QUIT);
  png_read_info(png, info);
  const Size size{png_get_image_height(png, info), png_get_image_width(png, info)};
  check_size(size);

  // Every kind of PNG becomes 16-bit samples, with no palette and with tRNS as alpha.
  png_set_expand_16(png);
  png_set_swap(png);
  const int passes = png_set_interlace_handling(png);
  png_read_update_info(png, info);
  const int channels = png_get_channels(png, info);
  const Tensor samples(DType::uint16, {size.height, size.width, channels});
  const std::size_t row_bytes = png_get_rowbytes(png, info);
  for (int pass = 0; pass < passes; ++pass) {
    for (std::int64_t y = 0; y < size.height; ++y) {
      png_read_row(png, static_cast<png_bytep>(samples.data()) + y * row_bytes, nullptr);
    }
  }
  png_read_end(png, info);

  Picture picture(size, channels);
  const std::uint16_t* from = samples.data<std::uint16_t>();
  float* to = picture.pixel(0, 0);
  for (std::int64_t index = 0; index < samples.size(); ++index) {
    to[index] = from[index] / (65535 / Picture::kWhite);
  }
  return orient(std::move(picture), orientation_of(reader));
}

std::string encode_png(const Picture& picture) {
  png_image image{};
  image.version = PNG_IMAGE_VERSION;
  image.width = picture.width();
  image.height = picture.height();
  image.format = (picture.channels() >= 3 ? PNG_FORMAT_FLAG_COLOR : 0) |
                 (picture.has_alpha() ? PNG_FORMAT_FLAG_ALPHA : 0);
  const std::vector<std::uint8_t> samples = to_bytes(picture);
  png_alloc_size_t length = PNG_IMAGE_PNG_SIZE_MAX(image);
  std::string file(length, '\0');
  if (png_image_write_to_memory(&image, file.data(), &length, 0, samples.data(), 0, nullptr) == 0) {
    refuse("the picture cannot be written as PNG: {}", image.message);
  }
  file.resize(length);
  return file;
}

}  // namespace lamina::cli
