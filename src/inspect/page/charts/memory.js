// Memory over the run: each block of the arena, by its offset and its life, under the bytes in use.
"use strict";

const MEMORY_KEY = { block: "tensor at its offset", live: "live, with scratch" };

const liveBytes = (step) => step.live_bytes ?? 0;

const highestByte = (steps, blocks) =>
  Math.max(
    maxOf(steps, liveBytes),
    maxOf(blocks, (block) => block.end),
    0,
  );

function describeBlock({ name, start, end, first, last }) {
  return `${name}: ${formatBytes(end - start)}, steps ${first} to ${last}`;
}

function drawMemory(frame, axis, allBlocks, state) {
  const blocks = allBlocks.filter(({ first, last }) => last >= axis.first && first <= axis.last);
  const top = 1.06 * Math.max(highestByte(axis.steps, blocks), 1);
  const y = linearScale([0, top], [frame.bottom, frame.top], 26, roundDecimal);

  function rectangle(block, className) {
    const [left, right] = axis.extent(block.first, block.last);
    const gap = axis.stepWidth > 3 ? 0.5 : 0;
    return svg("rect", {
      class: className,
      x: left + gap,
      width: right - left - 2 * gap,
      y: y(block.end),
      height: Math.max(y(block.start) - y(block.end) - 1, 1),
      style: { "--heat": block.writer.heat },
    });
  }

  const matches = (block) => state.matches.has(block.writer);
  return {
    marks: [
      axes(frame, axis, { scale: y, format: (bytes) => formatBytes(bytes, String) }),
      blocks.map((block) => rectangle(block, fadedUnless(matches(block), "block"))),
      svg("path", { class: "live", d: axis.stairs(axis.steps, (step) => y(liveBytes(step))) }),
    ],
    highlight(step) {
      const touched = blocks.filter((block) => block.steps.includes(step));
      return axis.has(step) && [axis.band(step), touched.map((block) => rectangle(block, "ring"))];
    },
    pick(left, height) {
      const step = axis.stepAt(left);
      const offset = y.invert(height);
      const block = blocks
        .filter(({ first, last }) => first <= step.index && step.index <= last)
        .find(({ start, end }) => start <= offset && offset < end);
      return [step, `${formatBytes(liveBytes(step))} live`, block && describeBlock(block)];
    },
  };
}

function showMemory(run, state) {
  const panel = find("#memory");
  const blocks = arenaBlocks(run.steps);
  if (highestByte(run.steps, blocks) === 0) {
    fill(panel.querySelector(".content"), notice("No tensor of this run lives in the arena."));
    return;
  }
  const draw = (frame, axis) => drawMemory(frame, axis, blocks, state);
  mountStepChart(panel, run, state, MEMORY_KEY, draw);
}
