// A layered drawing of a directed graph: where its boxes go, and the curves between them.
"use strict";

const LAYER_GAP = 26;
const WIDEST_LAYER_GAP = 90;

/** Sets `y`, each item's top, and `floor`, its layer's bottom. Gives the height of all. */
function stackLayers(layers) {
  let y = 0;
  let floor = 0;
  for (const layer of layers) {
    floor = y + maxOf(layer, (item) => item.height);
    layer.forEach((item) => Object.assign(item, { y, floor }));
    // Edges that run far sideways need more room to be told apart.
    const sideways = maxOf(layer, (item) => maxOf(item.below, ({ x }) => Math.abs(x - item.x)));
    y = floor + Math.round(clamp(20 + sideways / 14, LAYER_GAP, WIDEST_LAYER_GAP));
  }
  return floor;
}

/**
 * Where the edges to these neighbours meet a box, by neighbour. The further aside an edge goes, the
 * nearer the corner it starts, and those on one side keep apart while there is room.
 */
function portsOf(box, neighbours) {
  const ports = new Map();
  const half = 0.43 * box.width;
  for (const side of [-1, 1]) {
    const aside = (item) => side * (item.x - box.x);
    const items = neighbours.filter((item) => aside(item) >= 0).sort((a, b) => aside(b) - aside(a));
    const gap = Math.min(LANE_GAP, half / items.length);
    let limit = half;
    for (const item of items) {
      const offset = clamp(half * Math.tanh(aside(item) / (1.4 * half)), 0, limit);
      ports.set(item, box.x + side * Math.round(offset));
      limit = offset - gap;
    }
  }
  return ports;
}

/** The SVG path of an edge with its arrowhead, and its bounds. */
function routeEdge(source, target) {
  const bends = source.lane.slice(1, target.layer - source.layer);
  const start = source.ports.get(bends[0] ?? target) ?? source.x;
  const end = target.ports.get(bends.at(-1) ?? source) ?? target.x;
  const top = source.y + source.height;
  const tip = target.y - 1;

  let path = `M${start} ${top}`;
  let at = { x: start, floor: source.floor };
  const bounds = { left: start, right: start, top, bottom: tip };
  for (const next of [...bends, { x: end, y: tip - 5 }]) {
    if (next.x !== at.x) {
      const middle = (at.floor + next.y) / 2;
      path += `V${at.floor}C${at.x} ${middle} ${next.x} ${middle} ${next.x} ${next.y}`;
      bounds.left = Math.min(bounds.left, next.x);
      bounds.right = Math.max(bounds.right, next.x);
    }
    at = next;
  }
  const hasLane = bends.length === target.layer - source.layer - 1;
  return { source, target, bounds, hasLane, path: `${path}V${tip}m-3.5 -4l3.5 4l3.5 -4` };
}

/**
 * `vertices` is in topological order; each has a `width`, a `height`, `sources` and `targets`, and
 * gets its `bounds`. Gives the edges, and the bounds of all.
 */
function layOut(vertices) {
  const layers = orderLayers(buildLayers(vertices));
  placeColumns(layers);
  const bottom = stackLayers(layers);
  const items = layers.flat();
  for (const item of items) {
    const { x, y, width, height } = item;
    item.bounds = { left: x - width / 2, right: x + width / 2, top: y, bottom: y + height };
    item.ports = new Map([...portsOf(item, item.above), ...portsOf(item, item.below)]);
  }
  return {
    edges: vertices.flatMap((source) => source.targets.map((target) => routeEdge(source, target))),
    bounds: {
      left: minOf(items, (item) => item.bounds.left),
      right: maxOf(items, (item) => item.bounds.right),
      top: 0,
      bottom,
    },
  };
}
