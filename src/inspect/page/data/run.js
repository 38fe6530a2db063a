// The reports, joined into one list of steps that know their neighbours.
"use strict";

/** Whether two tensors of one name are the same elements, and not a copy and its original. */
const samePlace = (a, b) =>
  a.memory === b.memory && a.offset === b.offset && String(a.strides) === String(b.strides);

/** Gives each input the `source` that wrote it, and each output its `readers`. */
function linkTensors(steps) {
  const written = new Map();
  for (const step of steps) {
    for (const input of step.inputs) {
      const versions = written.get(input.name) ?? [];
      const here = (version) => version.step.plan === step.plan && samePlace(version, input);
      // A copy of the model's input does not stand between that input and its other readers.
      const original = input.memory !== "arena" && versions.every(({ step }) => step.added);
      input.source = versions.findLast(here) ?? (original ? undefined : versions.at(-1));
      input.source?.readers.push(step);
    }
    for (const output of step.outputs) {
      Object.assign(output, { step, readers: [] });
      if (!written.has(output.name)) {
        written.set(output.name, []);
      }
      written.get(output.name).push(output);
    }
  }
}

function labelOf(ops) {
  return (ops.length > 6 ? [...ops.slice(0, 5), `${ops.length - 5} more`] : ops).join(" + ");
}

/**
 * The verified steps, with their times. Where random operators decide sizes, the timed runs may have
 * taken other steps, and some then have no time.
 */
function withTimes(verified, profiled) {
  const keyOf = ({ kernel, nodes, outputs }) => JSON.stringify([kernel, nodes, outputs[0]?.name]);
  const timed = new Map(profiled.map((step) => [keyOf(step), []]));
  profiled.forEach((step) => timed.get(keyOf(step)).push(step));
  return verified.map((step) => ({ ...timed.get(keyOf(step))?.shift(), ...step }));
}

function readRun({ title, profile, verification }) {
  const reported = verification ? withTimes(verification.steps, profile.steps) : profile.steps;
  const unfusedByNode = new Map((profile.not_fused ?? []).map((entry) => [entry.node, entry]));
  const msOf = (step) => step.ms ?? 0;
  const totalMs = sumOf(reported, msOf);
  const slowestMs = maxOf(reported, msOf);

  const steps = reported.map((step, index) => {
    const added = step.nodes.length === 0;
    return {
      ...step,
      index,
      added,
      // Of a step between two plans, only the names of the results are known.
      outputs: step.results?.map((name) => ({ name })) ?? step.outputs,
      fellBack: step.backend !== profile.backend,
      label: added ? step.kernel : labelOf(step.ops),
      // A view, which only gives memory another name.
      free: step.bytes === 0 && step.flops === 0 && step.backend !== "reference",
      share: totalMs > 0 ? msOf(step) / totalMs : 0,
      // The root keeps middling steps apart from trivial ones when one step dominates.
      heat: slowestMs > 0 ? (msOf(step) / slowestMs) ** 0.7 : 0,
      unfused: step.nodes.flatMap((node) => unfusedByNode.get(node) ?? []),
      check: step.checked ? step : undefined,
      nonFinite: step.non_finite ?? false,
    };
  });
  linkTensors(steps);

  const run = { title, profile, verification, steps, totalMs, slowestMs };
  run.timed = profile.p50_ms != null;
  run.firstFailure = steps[verification?.first_failure] ?? null;
  run.firstNonFinite = steps[verification?.first_non_finite] ?? null;
  return run;
}
