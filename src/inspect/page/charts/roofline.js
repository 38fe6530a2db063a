// Each step's speed against its work for each byte, under what this machine can reach.
"use strict";

const PICK_DISTANCE = 24;
const ROOFLINE_KEY = { dot: "step", roof: "ceiling", "upper-roof": "from cache" };

/** Its speed is what the kernel really does, which by Winograd's method is less than its FLOPs. */
function rooflinePoint(step) {
  const speed = step.executed_gflops ?? step.gflops;
  return { step, speed, intensity: speed / step.gbps };
}

function describePoint({ step, speed, intensity }) {
  const rates = `${formatNumber(speed)} GFLOP/s at ${formatNumber(intensity)} FLOP per byte`;
  const share = `${formatShare(step.ceiling_share)} of the ceiling, bound by ${step.bound}`;
  return [step, timeAndShare(step), rates, share];
}

function drawRoofline(frame, points, roof, state) {
  const domain = (value, below) => {
    const values = [...points, ...roof.corners].map(value);
    return [minOf(values) / below, maxOf(values) * 2];
  };
  const intensities = domain((point) => point.intensity, 2.5);
  const speeds = domain((point) => point.speed, 4);
  const x = logScale(intensities, [frame.left, frame.right], 40);
  const y = logScale(speeds, [frame.bottom, frame.top], 24);

  const dot = ({ step, speed, intensity }, className, margin = 0) =>
    svg("circle", {
      class: className,
      "data-step": step.index,
      cx: x(intensity),
      cy: y(speed),
      r: 2.5 + 4 * step.heat + margin,
      style: { "--heat": step.heat },
    });
  const matches = (point) => state.matches.has(point.step);
  return {
    marks: [
      axes(
        frame,
        { scale: x, format: formatDecade, title: "FLOP per byte" },
        { scale: y, format: formatDecade, title: "GFLOP/s executed" },
      ),
      roof.marks(frame, x, y),
      points.map((point) => dot(point, fadedUnless(matches(point), "dot"))),
    ],
    highlight(step) {
      const point = points.find((point) => point.step === step);
      return point && [dot(point, "dot"), dot(point, "ring", 3)];
    },
    pick(left, top) {
      const distance = ({ speed, intensity }) => Math.hypot(x(intensity) - left, y(speed) - top);
      const point = nearest(points.filter(matches), distance, PICK_DISTANCE);
      return point && describePoint(point);
    },
  };
}

function showRoofline(run, state) {
  const panel = find("#roofline");
  // The slowest steps are drawn last, over the others.
  const points = run.steps
    .map(rooflinePoint)
    .filter(({ speed, step }) => speed > 0 && step.gbps > 0)
    .sort((a, b) => a.step.ms - b.step.ms);
  if (points.length === 0) {
    const remedy = ["For times, run ", html("code", {}, "lamina bench MODEL --html FILE")];
    fill(panel.querySelector(".content"), notice(run.timed ? "No step does arithmetic." : remedy));
    return;
  }
  if (points.length < run.steps.length) {
    fill(panel.querySelector(".hint"), `${points.length} of ${run.steps.length} steps compute`);
  }
  const roof = new Roof(run);
  mountChart(panel, state, ROOFLINE_KEY, (frame) => drawRoofline(frame, points, roof, state));
}
