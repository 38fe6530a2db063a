#include <libexif/exif-data.h>
#include <libexif/exif-utils.h>

#include <memory>
#include <new>

#include "picture/codecs.h"

namespace lamina::cli {

int exif_orientation(std::string_view exif) {
  std::string block(exif.starts_with(kExifHeader) ? "" : kExifHeader);
  block += exif;
  const std::unique_ptr<ExifData, decltype(&exif_data_unref)> data(
      exif_data_new_from_data(reinterpret_cast<const unsigned char*>(block.data()), block.size()),
      exif_data_unref);
  if (!data) {
    throw std::bad_alloc();
  }
  // The second directory describes the thumbnail.
  const ExifEntry* entry = exif_content_get_entry(data->ifd[EXIF_IFD_0], EXIF_TAG_ORIENTATION);
  if (entry == nullptr || entry->format != EXIF_FORMAT_SHORT || entry->size < 2) {
    return 1;
  }
  const int orientation = exif_get_short(entry->data, exif_data_get_byte_order(data.get()));
  return orientation >= 1 && orientation <= 8 ? orientation : 1;
}

}  // namespace lamina::cli
