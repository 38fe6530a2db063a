// Walking through arrays of one shape and any strides, a run of elements at a time.
#pragma once

#include <cstring>

#include "runtime/layout.h"
#include "runtime/plan.h"

namespace lamina::int16 {

/// One array, as rows of evenly spaced elements.
struct Rows {
  explicit operator bool() const { return address != Address(); }

  template <class T>
  T* at(const Frame& frame, int64_t row, int64_t column) const {
    return frame.at<T>(address) + walk.offset(row) + column * step;
  }

  template <class T>
  void load(const Frame& frame, int64_t row, int64_t column, int64_t count, T* to) const {
    copy(at<T>(frame, row, column), step, to, 1, count);
  }

  template <class T>
  void store(const Frame& frame, int64_t row, int64_t column, int64_t count, const T* from) const {
    copy(from, 1, at<T>(frame, row, column), step, count);
  }

  template <class T>
  static void copy(const T* from, int64_t from_step, T* to, int64_t to_step, int64_t count) {
    if (from_step == 1 && to_step == 1 && count > 1) {
      std::memcpy(to, from, count * sizeof(T));
      return;
    }
    for (int64_t index = 0; index < count; ++index) {
      to[index * to_step] = from[index * from_step];
    }
  }

  Address address;
  Walk walk;
  int64_t step = 1;
};

/// With one axis as the columns. An absent binding gives none.
Rows rows_along(const Binding& binding, int axis);

/// The longest rows that all of the arrays allow, in the order in which the first lies.
struct JointRows {
  /// Each broadcasts into the first, or is absent.
  explicit JointRows(std::span<const Binding> bindings);

  std::vector<Rows> arrays;
  int64_t count = 1;
  int64_t length = 1;
};

}  // namespace lamina::int16
