// Each step's error, its own and that accumulated so far, against the tolerance.
"use strict";

/** A logarithmic scale has no place for zero or a mismatch, so each has a row of this height. */
const ERROR_ROW = 16;
const ERROR_KEY = { own: "own", accumulated: "accumulated", tolerance: "tolerance" };

function errorScale(checks, frame) {
  const figures = checks.flatMap((check) => [
    check.error,
    check.accumulated_error,
    check.tolerance,
  ]);
  const ordinary = figures.filter((figure) => figure > 0 && figure < MISMATCH);
  const range = [Math.min(minOf(ordinary), 1e-6) / 2, Math.max(maxOf(ordinary), 1e-5) * 4];
  const hasMismatch = figures.some((figure) => figure >= MISMATCH);
  const [exact, mismatch] = [frame.bottom - 6, frame.top + 6];
  const log = logScale(
    range,
    [exact - ERROR_ROW, hasMismatch ? mismatch + ERROR_ROW : frame.top],
    22,
  );
  const scale = (error) => (error >= MISMATCH ? mismatch : error > 0 ? log(error) : exact);
  scale.ticks = [0, ...log.ticks, ...(hasMismatch ? [MISMATCH] : [])];
  return scale;
}

/** A line through the chart, with its label on the side that has more room. */
function errorFlag(step, text, y, axis, frame) {
  if (!axis.has(step)) {
    return null;
  }
  const x = axis.scale(step.index);
  const onLeft = x > (frame.left + frame.right) / 2;
  const place = { x: x + (onLeft ? -6 : 6), y };
  return svg(
    "g",
    { class: "flag", "data-step": step.index },
    svg("path", { d: `M${x} ${frame.top}V${frame.bottom}` }),
    svg("text", { class: onLeft ? "label end" : "label", ...place }, `${text}: ${step.index}`),
  );
}

function describeCheck(check) {
  return check
    ? [`own ${formatError(check.error)}`, `accumulated ${formatError(check.accumulated_error)}`]
    : ["nothing to compare"];
}

function drawErrors(frame, axis, run, state) {
  const checks = run.steps.flatMap((step) => step.check ?? []);
  const y = errorScale(checks, frame);
  const steps = axis.steps.filter((step) => step.check);
  const radius = clamp(axis.stepWidth / 2, 1.8, 3.5);
  const centre = (step) => ({ cx: axis.scale(step.index), cy: y(step.check.error) });
  const dot = (step, className, r) =>
    svg("circle", { class: className, "data-step": step.index, ...centre(step), r });
  const own = (step) => {
    const className = fadedUnless(state.matches.has(step), step.check.ok ? "own" : "own failed");
    return dot(step, className, step.check.ok ? radius : 4);
  };
  const accumulated = steps.map((step) => [centre(step).cx, y(step.check.accumulated_error)]);
  // Integers must be exact, which would only make this line jump.
  const tolerant = steps.filter((step) => step.check.tolerance > 0);
  const tolerance = axis.stairs(tolerant, (step) => y(step.check.tolerance));
  const format = (error) => formatError(error).replace(".0e", "e");
  // Few errors lie at this height, between rounding and the usual tolerance.
  const flagHeight = y(1e-5);
  return {
    marks: [
      axes(frame, axis, { scale: y, format }),
      svg("path", { class: "tolerance", d: tolerance }),
      svg("polyline", { class: "accumulated", points: accumulated.join(" ") }),
      steps.map(own),
      errorFlag(run.firstFailure, "first failure", flagHeight - 3, axis, frame),
      errorFlag(run.firstNonFinite, "first NaN or ∞", flagHeight + 10, axis, frame),
    ],
    highlight: (step) =>
      axis.has(step) && [axis.band(step), step.check && dot(step, "ring", radius + 3)],
    pick(left, top) {
      // Where many steps share a pixel, the pointer's height tells them apart.
      const distance = (step) => Math.hypot(centre(step).cx - left, centre(step).cy - top);
      const step = nearest(steps, distance, 6) ?? axis.stepAt(left);
      return [step, ...describeCheck(step.check)];
    },
  };
}

function showErrors(run, state) {
  const panel = find("#errors");
  const content = panel.querySelector(".content");
  if (!run.verification) {
    const command = html("code", {}, "lamina verify MODEL --html FILE");
    fill(content, notice("To check each step, run ", command));
  } else if (!run.steps.some((step) => step.check)) {
    fill(content, notice("No step has anything to compare."));
  } else {
    const draw = (frame, axis) => drawErrors(frame, axis, run, state);
    mountStepChart(panel, run, state, ERROR_KEY, draw);
  }
}
