// Scales: functions from a value to a pixel, each with the `ticks` of its axis.
"use strict";

/** `round` gives the least convenient distance between ticks that is no less than its argument. */
function linearScale([low, high], [from, to], pixelsPerTick, round) {
  const scale = (value) => from + ((value - low) / (high - low)) * (to - from);
  scale.invert = (pixel) => low + ((pixel - from) / (to - from)) * (high - low);
  const mostTicks = Math.min(Math.abs(to - from) / pixelsPerTick, 12);
  const distance = round(Math.max(1, (high - low) / mostTicks));
  scale.ticks = [];
  for (let tick = Math.ceil(low / distance) * distance; tick <= high; tick += distance) {
    scale.ticks.push(tick);
  }
  return scale;
}

function roundDecimal(value) {
  const decade = 10 ** Math.floor(Math.log10(value));
  return decade * [1, 2, 5, 10].find((factor) => factor * decade >= value);
}

/** Its ticks are powers of ten. */
function logScale([low, high], pixels, pixelsPerTick) {
  const exponents = linearScale(
    [Math.log10(low), Math.log10(high)],
    pixels,
    pixelsPerTick,
    Math.ceil,
  );
  const scale = (value) => exponents(Math.log10(value));
  scale.domain = [low, high];
  scale.ticks = exponents.ticks.map((exponent) => Number(`1e${exponent}`));
  return scale;
}

const formatDecade = (value) =>
  value >= 0.01 && value <= 1000 ? String(value) : value.toExponential(0).replace("+", "");
