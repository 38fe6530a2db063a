// All of Lamina's C++ interface.
#pragma once

#include "lamina/deform_conv.h"
#include "lamina/devices.h"
#include "lamina/error.h"
#include "lamina/limits.h"
#include "lamina/named.h"
#include "lamina/report_page.h"
#include "lamina/scales.h"
#include "lamina/session.h"
#include "lamina/tensor.h"
#include "lamina/value_info.h"
