// The arithmetic on lists that JavaScript lacks.
"use strict";

const sumOf = (items, value) => items.reduce((sum, item) => sum + value(item), 0);

const maxOf = (items, value = Number) =>
  items.reduce((most, item) => Math.max(most, value(item)), -Infinity);

const minOf = (items, value = Number) => -maxOf(items, (item) => -value(item));

/** `low` wins if the bounds cross. */
const clamp = (value, low, high) => Math.max(low, Math.min(high, value));

/** The item of the least distance, unless none is nearer than `limit`. */
function nearest(items, distance, limit = Infinity) {
  const least = minOf(items, distance);
  return least < limit ? items.find((item) => distance(item) === least) : undefined;
}
