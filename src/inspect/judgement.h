// Deciding whether a step computed what the file's own nodes do.
#pragma once

#include <optional>
#include <string>
#include <vector>

#include "inspect/oracle.h"

namespace lamina {

/// What a step wrote, by the values of the file's own graph.
struct Results {
  std::vector<ValueId> ids;
  std::vector<Tensor> tensors;
  /// If they were held in 16-bit integers: the real size of one step.
  double resolution = 0;
};

struct Judgement {
  /// False if there was nothing to compare.
  bool is_checked = false;
  bool is_ok = true;
  /// Its error exceeds the tolerance, but so does that of the file's nodes when they round another
  /// way.
  bool is_sensitive = false;
  double error = 0;
  double tolerance = 0;
  /// The least root mean square that a result counted as having.
  double floor = 0;
  /// Where it is at fault.
  std::string reason;
  Derivation derivation;
};

/// Compares the results with what the oracle derives from the values that it holds.
///
/// Rounding alone can exceed any tolerance: in a sum that cancels, or at the edge of a Floor or a
/// quantiser. So before a step is blamed, the file's nodes run again on numbers that are off by a
/// tenth of the tolerance. A result is excused if it lies within the range that they then give.
/// Nodes of 16 bits also run again in float32, as a backend may compute them.
///
/// Unless a tolerance is given, it is that of the loosest type, which `precision` is one of.
Judgement judge(Oracle& oracle, const Results& results, std::optional<double> tolerance,
                DType precision);

}  // namespace lamina
