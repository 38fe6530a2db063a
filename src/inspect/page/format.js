// Numbers as text for people.
"use strict";

/** Three significant digits, or all of a larger whole part. */
function formatNumber(value) {
  return value === 0 || value >= 99.95 ? value.toFixed(0) : value.toPrecision(3);
}

function formatScaled(value, units, format = formatNumber) {
  let unit = 0;
  for (; value >= 999.5 && unit < units.length - 1; ++unit) {
    value /= 1000;
  }
  return `${unit === 0 && Number.isInteger(value) ? value : format(value)} ${units[unit]}`;
}

const formatBytes = (bytes, format) => formatScaled(bytes, ["B", "kB", "MB", "GB", "TB"], format);
const formatFlops = (flops) => formatScaled(flops, ["FLOP", "kFLOP", "MFLOP", "GFLOP", "TFLOP"]);
const formatTime = (ms) => formatScaled(Math.round(ms * 1e6), ["ns", "µs", "ms", "s"]);

function formatShare(share) {
  return share > 0 && share < 0.001 ? "<0.1%" : `${(100 * share).toFixed(share < 0.0995 ? 1 : 0)}%`;
}

const formatShape = (shape) => (shape?.length === 0 ? "scalar" : shape?.join("×"));
const formatCount = (count, noun) =>
  `${count.toLocaleString("en")} ${noun}${count === 1 ? "" : "s"}`;

/** The error that verify gives where NaN or infinity is in one result and not in the other. */
const MISMATCH = 1e30;

function formatError(error) {
  return error === 0 ? "exact" : error >= MISMATCH ? "NaN/∞" : error.toExponential(1);
}
