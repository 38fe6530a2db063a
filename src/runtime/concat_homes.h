// Finds the values that can be written straight into the Concat that reads them.
#pragma once

#include <map>
#include <span>

#include "ops/facts.h"

namespace lamina {

/// A range of channels in a Concat's result.
struct Home {
  ValueId concat = kNoValue;
  int64_t first_channel = 0;
};

/// For Concats along the channels. A value that is split, and whose parts are joined again in
/// order, has a home as a whole. A home is an offer: the Concat copies whatever is not in its
/// place.
std::map<ValueId, Home> find_concat_homes(std::span<const Node* const> partition,
                                          const Facts& facts);

}  // namespace lamina
