// The layout's second stage: an order within each layer that makes few edges cross.
"use strict";

const ORDER_SWEEPS = 8;

const numberLayer = (layer) => layer.forEach((item, position) => (item.position = position));

/** Between a layer and the next, by counting inversions in a Fenwick tree. */
function countCrossings(upper, lowerLength) {
  const tree = new Int32Array(lowerLength + 1);
  let crossings = 0;
  for (const item of upper) {
    for (const lower of item.below) {
      for (let at = lowerLength - lower.position - 1; at > 0; at -= at & -at) {
        crossings += tree[at];
      }
    }
    for (const lower of item.below) {
      for (let at = lowerLength - lower.position; at <= lowerLength; at += at & -at) {
        ++tree[at];
      }
    }
  }
  return crossings;
}

/** By the mean position of the neighbours on one side. Items that have none keep their places. */
function sortByNeighbours(layer, side) {
  const sorted = layer
    .filter((item) => item[side].length > 0)
    .map((item) => [sumOf(item[side], (other) => other.position) / item[side].length, item])
    .sort((a, b) => b[0] - a[0] || b[1].position - a[1].position);
  layer.forEach((item, position) => {
    layer[position] = item[side].length > 0 ? sorted.pop()[1] : item;
  });
  numberLayer(layer);
}

/** Gives the layers in the best order found, and sets each item's `position`. */
function orderLayers(layers) {
  layers.forEach(numberLayer);
  let best = { crossings: Infinity };
  for (let sweep = 0; sweep < ORDER_SWEEPS && best.crossings > 0; ++sweep) {
    if (sweep % 2 === 0) {
      layers.forEach((layer) => sortByNeighbours(layer, "above"));
    } else {
      [...layers].reverse().forEach((layer) => sortByNeighbours(layer, "below"));
    }
    const crossings = sumOf([...layers.keys()].slice(1), (index) =>
      countCrossings(layers[index - 1], layers[index].length),
    );
    if (crossings < best.crossings) {
      best = { crossings, layers: layers.map((layer) => [...layer]) };
    }
  }
  best.layers.forEach(numberLayer);
  return best.layers;
}
