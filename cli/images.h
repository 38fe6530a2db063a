// The flag --image.
#pragma once

#include <string>

#include "lamina/session.h"

namespace lamina::cli {

/// The argument is such as "x=bgra,mean=124,116,104,scale=1/58,flip". The engine judges the values.
void add_image(const std::string& argument, Named<Image>& images);

}  // namespace lamina::cli
