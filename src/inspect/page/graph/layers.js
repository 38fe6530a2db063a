// The layout's first stage: rows, such that every edge runs downwards.
"use strict";

/** Edges that would take more bends than this in all are left without a lane, the longest first. */
const MOST_BENDS = 30000;

/** `vertices` is in topological order, and each has `sources` and `targets`. Sets each `layer`. */
function assignLayers(vertices) {
  for (const vertex of vertices) {
    vertex.layer = 1 + maxOf([{ layer: -1 }, ...vertex.sources], (source) => source.layer);
  }
  // Whatever can sink without making the edges longer in sum goes down to its first reader.
  for (const vertex of [...vertices].reverse()) {
    if (vertex.targets.length > 0 && vertex.targets.length >= vertex.sources.length) {
      vertex.layer = minOf(vertex.targets, (target) => target.layer) - 1;
    }
  }
}

/**
 * Gives the layers: lists of vertices and bends, linked by `above` and `below` to the next layers.
 * An edge passes a layer at a bend, and all edges from one vertex share that vertex's `lane`.
 */
function buildLayers(vertices) {
  assignLayers(vertices);
  const layers = Array.from({ length: maxOf(vertices, (vertex) => vertex.layer) + 1 }, () => []);
  const add = (item) => layers[item.layer].push(Object.assign(item, { above: [], below: [] }));
  const join = (upper, lower) => {
    upper.below.push(lower);
    lower.above.push(upper);
  };
  vertices.forEach(add);

  const bendsOf = (vertex) =>
    Math.max(0, maxOf(vertex.targets, (target) => target.layer) - vertex.layer - 1);
  let bendsLeft = MOST_BENDS;
  for (const vertex of [...vertices].sort((a, b) => bendsOf(a) - bendsOf(b))) {
    const bends = bendsOf(vertex) <= bendsLeft ? bendsOf(vertex) : 0;
    bendsLeft -= bends;
    vertex.lane = [vertex];
    for (let count = 1; count <= bends; ++count) {
      const bend = { layer: vertex.layer + count, width: 0, height: 0, isBend: true };
      add(bend);
      join(vertex.lane.at(-1), bend);
      vertex.lane.push(bend);
    }
    for (const target of vertex.targets) {
      const last = vertex.lane[target.layer - vertex.layer - 1];
      if (last) {
        join(last, target);
      }
    }
  }
  return layers;
}
