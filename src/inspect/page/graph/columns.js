// The layout's third stage: x. Chains of steps and long edges become straight columns, and the
// columns then move towards those that they are joined to.
"use strict";

const BOX_GAP = 20;
const LANE_GAP = 12;
const SETTLING_ROUNDS = 24;

/** The mean position of those items that lie on the longest paths. */
function middleOf(items) {
  const reach = maxOf(items, (item) => item.reach);
  const longest = items.filter((item) => item.reach === reach);
  return sumOf(longest, (item) => item.position) / longest.length;
}

/** Sets `reach`, the number of boxes on the longest path through each item. */
function measureReach(layers) {
  const items = layers.flat();
  for (const item of items) {
    item.rise =
      Number(!item.isBend) +
      Math.max(
        0,
        maxOf(item.above, (upper) => upper.rise),
      );
  }
  for (const item of items.reverse()) {
    item.fall = Math.max(
      0,
      maxOf(item.below, (lower) => lower.fall + Number(!lower.isBend)),
    );
    item.reach = item.rise + item.fall;
  }
  for (const item of items) {
    Object.assign(item, { middleAbove: middleOf(item.above), middleBelow: middleOf(item.below) });
  }
}

/** The edges below a layer, those that most deserve to be straight first. */
function rankEdges(layer) {
  const edges = layer.flatMap((upper) =>
    upper.below.map((lower) => ({
      upper,
      lower,
      sort: upper.isBend && lower.isBend ? 0 : upper.isBend || lower.isBend ? 2 : 1,
      reach: Math.min(upper.reach, lower.reach),
      skew:
        Math.abs(lower.position - upper.middleBelow) + Math.abs(upper.position - lower.middleAbove),
    })),
  );
  return edges.sort((a, b) => a.sort - b.sort || b.reach - a.reach || a.skew - b.skew);
}

/** Sets each item's `column`. No two columns cross, so all of them have one order from the left. */
function formColumns(layers) {
  const columns = [];
  for (const layer of layers) {
    for (const item of layer.filter((item) => !item.column)) {
      item.column = { left: new Map(), right: new Map(), pulls: [] };
      columns.push(item.column);
    }
    const straight = [];
    for (const edge of rankEdges(layer)) {
      const apart = ({ upper, lower }) =>
        (upper.position - edge.upper.position) * (lower.position - edge.lower.position) > 0;
      if (straight.every(apart)) {
        straight.push(edge);
        edge.lower.column = edge.upper.column;
      }
    }
  }
  return columns;
}

/** Notes how far each column must stay from its neighbours, and which columns pull on it. */
function relateColumns(layers) {
  for (const layer of layers) {
    layer.forEach((item, position) => {
      const left = layer[position - 1];
      if (left) {
        const gap = left.isBend && item.isBend ? LANE_GAP : BOX_GAP;
        const known = item.column.left.get(left.column) ?? 0;
        const distance = Math.max(known, (left.width + item.width) / 2 + gap);
        item.column.left.set(left.column, distance);
        left.column.right.set(item.column, distance);
      }
      for (const lower of item.below.filter((lower) => lower.column !== item.column)) {
        item.column.pulls.push(lower.column);
        lower.column.pulls.push(item.column);
      }
    });
  }
}

function fromLeftToRight(columns) {
  const waiting = new Map(columns.map((column) => [column, column.left.size]));
  const sorted = columns.filter((column) => column.left.size === 0);
  for (const column of sorted) {
    for (const right of column.right.keys()) {
      waiting.set(right, waiting.get(right) - 1);
      if (waiting.get(right) === 0) {
        sorted.push(right);
      }
    }
  }
  return sorted;
}

const leftmostX = (column) => maxOf([...column.left], ([left, distance]) => left.x + distance);
const rightmostX = (column) => minOf([...column.right], ([right, distance]) => right.x - distance);

/** Moves each column to where it is pulled, pushing those ahead of it in this order. */
function pushColumns(columns, start, limit, choose) {
  columns.forEach((column, index) => (column.x = choose(start[index], limit(column))));
  return columns.map((column) => column.x);
}

/** Sets each item's `x`, which is its centre. */
function placeColumns(layers) {
  measureReach(layers);
  const unsorted = formColumns(layers);
  relateColumns(layers);
  const columns = fromLeftToRight(unsorted);
  const reversed = [...columns].reverse();

  // Both ways of making room leave no overlap, and so neither does their mean, which has no bias.
  columns.forEach((column) => (column.x = 0));
  const pulledTo = ({ pulls, x }) =>
    pulls.length > 0 ? sumOf(pulls, (other) => other.x) / pulls.length : x;
  for (let round = 0; round < SETTLING_ROUNDS; ++round) {
    const wishes = columns.map((column) => (column.x + pulledTo(column)) / 2);
    const rightwards = pushColumns(columns, wishes, leftmostX, Math.max);
    const leftwards = pushColumns(reversed, wishes.reverse(), rightmostX, Math.min).reverse();
    columns.forEach((column, index) => (column.x = (rightwards[index] + leftwards[index]) / 2));
  }
  for (let round = 0; round < SETTLING_ROUNDS; ++round) {
    for (const column of round % 2 === 0 ? columns : reversed) {
      column.x = clamp(pulledTo(column), leftmostX(column), rightmostX(column));
    }
  }
  layers.flat().forEach((item) => (item.x = Math.round(item.column.x)));
}
