// The arena's blocks, recovered from where and when the steps touch it.
"use strict";

function elementBytes(dtype) {
  const bits = Number(/\d+/.exec(dtype)?.[0] ?? 8);
  return Math.ceil(bits / 8);
}

/** From a tensor's lowest byte to just past its highest. */
function addressRange({ shape, strides, dtype, offset }) {
  const size = elementBytes(dtype);
  const reaches = shape.map((length, axis) => (length - 1) * (strides[axis] ?? 0) * size);
  return {
    start: offset + sumOf(reaches, (reach) => Math.min(reach, 0)),
    end: offset + sumOf(reaches, (reach) => Math.max(reach, 0)) + size,
  };
}

/**
 * A list of {start, end, first, last, name, writer, steps}: bytes, and indices of steps.
 *
 * Two buffers never share an address while both are in use. So tensors that do, such as a view and
 * its original or a Concat and its parts, are one block.
 */
function arenaBlocks(steps) {
  const blocks = new Set();
  let inUse = [];
  for (const step of steps) {
    inUse = inUse.filter((block) => block.last >= step.index);
    for (const tensor of step.outputs) {
      if (tensor.memory !== "arena" || tensor.shape.includes(0)) {
        continue;
      }
      const users = [step, ...tensor.readers.filter((reader) => reader.plan === step.plan)];
      const range = addressRange(tensor);
      const own = { ...range, name: tensor.name, writer: step, steps: users };
      const shared = inUse.filter((block) => block.start < range.end && range.start < block.end);
      const parts = [...shared, own];
      const touching = parts.flatMap((part) => part.steps);
      const block = {
        ...parts[0],
        start: minOf(parts, (part) => part.start),
        end: maxOf(parts, (part) => part.end),
        first: minOf(touching, (user) => user.index),
        last: maxOf(touching, (user) => user.index),
        steps: [...new Set(touching)],
      };
      shared.forEach((part) => blocks.delete(part));
      blocks.add(block);
      inUse = [...inUse.filter((part) => blocks.has(part)), block];
    }
  }
  return [...blocks];
}
