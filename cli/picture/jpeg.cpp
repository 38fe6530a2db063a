#include <algorithm>
#include <array>
#include <cstdio>
#include <cstdlib>

// These two need <cstdio>, and the second needs the first.
#include <jpeglib.h>

#include <jerror.h>

#include "messages.h"
#include "picture/codecs.h"

namespace lamina::cli {
namespace {

constexpr int kQuality = 95;
constexpr int kExifMarker = JPEG_APP0 + 1;

std::string message_of(j_common_ptr codec) {
  std::array<char, JMSG_LENGTH_MAX> message{};
  codec->err->format_message(codec, message.data());
  return message.data();
}

[[noreturn]] void on_read_error(j_common_ptr codec) {
  if (codec->err->msg_code == JWRN_JPEG_EOF) {
    refuse("the JPEG file is cut off");
  }
  refuse("the JPEG file is damaged, or of a kind that cannot be read: {}", message_of(codec));
}

[[noreturn]] void on_write_error(j_common_ptr codec) {
  refuse("the picture cannot be written as JPEG: {}", message_of(codec));
}

/// Cameras leave gaps between headers, and zeros after a scan. Any other bytes left over after a
/// scan mean that the decoder lost its place in it.
bool skipped_only_padding(const jpeg_decompress_struct& decoder) {
  const auto& file = *static_cast<const std::string_view*>(decoder.client_data);
  const std::string_view read = file.substr(0, file.size() - decoder.src->bytes_in_buffer);
  const std::size_t skipped = std::min<std::size_t>(decoder.err->msg_parm.i[0], read.size());
  return decoder.input_scan_number == 0 ||
         read.find_first_not_of('\0', read.size() - skipped) == std::string_view::npos;
}

/// After most warnings libjpeg would make up the pixels that it cannot read.
void on_read_message(j_common_ptr codec, int level) {
  const int code = codec->err->msg_code;
  const bool harmless = level >= 0 || code == JWRN_JFIF_MAJOR || code == JWRN_NOT_SEQUENTIAL ||
                        (code == JWRN_EXTRANEOUS_DATA &&
                         skipped_only_padding(*reinterpret_cast<j_decompress_ptr>(codec)));
  if (!harmless) {
    on_read_error(codec);
  }
}

struct Decoder {
  Decoder() {
    state.err = jpeg_std_error(&errors);
    errors.error_exit = on_read_error;
    errors.emit_message = on_read_message;
    jpeg_create_decompress(&state);
  }
  ~Decoder() { jpeg_destroy_decompress(&state); }
  Decoder(const Decoder&) = delete;
  Decoder& operator=(const Decoder&) = delete;

  jpeg_error_mgr errors{};
  jpeg_decompress_struct state{};
};

/// Appends to a string, a block at a time.
struct Encoder {
  Encoder() {
    state.err = jpeg_std_error(&errors);
    errors.error_exit = on_write_error;
    jpeg_create_compress(&state);
    state.client_data = this;
    state.dest = &destination;
    destination.init_destination = [](j_compress_ptr codec) { grow(codec); };
    destination.empty_output_buffer = grow;
    destination.term_destination = [](j_compress_ptr /*codec*/) {};
  }
  ~Encoder() { jpeg_destroy_compress(&state); }
  Encoder(const Encoder&) = delete;
  Encoder& operator=(const Encoder&) = delete;

  static boolean grow(j_compress_ptr codec) {
    constexpr std::size_t kBlock = 1 << 16;
    std::string& file = static_cast<Encoder*>(codec->client_data)->file;
    file.append(kBlock, '\0');
    codec->dest->next_output_byte = reinterpret_cast<JOCTET*>(&file[file.size() - kBlock]);
    codec->dest->free_in_buffer = kBlock;
    return TRUE;
  }

  jpeg_error_mgr errors{};
  jpeg_destination_mgr destination{};
  jpeg_compress_struct state{};
  std::string file;
};

int orientation_of(const jpeg_decompress_struct& decoder) {
  for (jpeg_saved_marker_ptr marker = decoder.marker_list; marker != nullptr;
       marker = marker->next) {
    const std::string_view content(reinterpret_cast<const char*>(marker->data),
                                   marker->data_length);
    if (content.starts_with(kExifHeader)) {
      return exif_orientation(content);
    }
  }
  return 1;
}

/// Files store CMYK as Photoshop does, with 255 for no ink.
void cmyk_to_rgb(const JSAMPLE* cmyk, std::int64_t pixels, float* rgb) {
  for (std::int64_t x = 0; x < pixels; ++x) {
    for (int channel = 0; channel < 3; ++channel) {
      rgb[3 * x + channel] = cmyk[4 * x + channel] * cmyk[4 * x + 3] / Picture::kWhite;
    }
  }
}

}  // namespace

bool is_jpeg(std::string_view bytes) {
  return bytes.starts_with("\xFF\xD8");
}

Picture decode_jpeg(std::string_view bytes) {
  Decoder decoder;
  jpeg_decompress_struct& state = decoder.state;
  state.client_data = &bytes;
  jpeg_mem_src(&state, reinterpret_cast<const unsigned char*>(bytes.data()), bytes.size());
  jpeg_save_markers(&state, kExifMarker, 0xFFFF);
  jpeg_read_header(&state, TRUE);
  const int orientation = orientation_of(state);
  const Size size{state.image_height, state.image_width};
  check_size(size);
  if (state.out_color_space == JCS_UNKNOWN) {
    refuse("the JPEG file has {} channels, not grey, RGB or CMYK", state.num_components);
  }

  jpeg_start_decompress(&state);
  const Tensor samples(DType::uint8, {size.height, size.width, state.output_components});
  auto* const first = samples.data<JSAMPLE>();
  while (state.output_scanline < state.output_height) {
    JSAMPLE* row = first + state.output_scanline * size.width * state.output_components;
    jpeg_read_scanlines(&state, &row, 1);
  }
  jpeg_finish_decompress(&state);

  Picture picture(size, std::min(state.output_components, 3));
  if (state.out_color_space == JCS_CMYK) {
    cmyk_to_rgb(first, size.height * size.width, picture.pixel(0, 0));
  } else {
    std::copy_n(first, samples.size(), picture.pixel(0, 0));
  }
  return orient(std::move(picture), orientation);
}

std::string encode_jpeg(const Picture& picture) {
  if (picture.has_alpha()) {
    refuse("JPEG cannot hold an alpha channel; write a .png file");
  }
  Encoder encoder;
  jpeg_compress_struct& state = encoder.state;
  state.image_height = picture.height();
  state.image_width = picture.width();
  state.input_components = picture.channels();
  state.in_color_space = picture.channels() == 1 ? JCS_GRAYSCALE : JCS_RGB;
  jpeg_set_defaults(&state);
  jpeg_set_quality(&state, kQuality, TRUE);
  // Colour keeps its full resolution: fine detail is often the point of a model's picture.
  state.comp_info[0].h_samp_factor = 1;
  state.comp_info[0].v_samp_factor = 1;

  std::vector<std::uint8_t> samples = to_bytes(picture);
  jpeg_start_compress(&state, TRUE);
  while (state.next_scanline < state.image_height) {
    JSAMPLE* row = &samples[state.next_scanline * picture.width() * picture.channels()];
    jpeg_write_scanlines(&state, &row, 1);
  }
  jpeg_finish_compress(&state);
  return encoder.file.substr(0, encoder.file.size() - encoder.destination.free_in_buffer);
}

}  // namespace lamina::cli
