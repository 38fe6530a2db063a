// PNG and JPEG files. A decoder gives the picture upright, and refuses a cut-off or damaged file.
// Colour profiles and gamma are ignored, as by the tools that models are trained with.
//
// libpng and libjpeg let an error handler do anything but return. Ours throw, and the exception
// unwinds through the C frames, which the ABIs of x86-64 and AArch64 provide for.
#pragma once

#include <string>
#include <string_view>

#include "picture/picture.h"

namespace lamina::cli {

bool is_png(std::string_view bytes);
Picture decode_png(std::string_view bytes);
std::string encode_png(const Picture& picture);

bool is_jpeg(std::string_view bytes);
Picture decode_jpeg(std::string_view bytes);
/// Refuses a picture with alpha.
std::string encode_jpeg(const Picture& picture);

/// What precedes EXIF data in a JPEG file.
constexpr std::string_view kExifHeader("Exif\0\0", 6);

/// The orientation in EXIF data, with or without its header: 1 (upright) if it states none.
int exif_orientation(std::string_view exif);

}  // namespace lamina::cli
