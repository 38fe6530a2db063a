// What the side panel shows while no step is selected: where to look first.
"use strict";

const MOST_FINDINGS = 50;

const NOT_RUN_WORDS = {
  constant: "computed on loading",
  shapes: "computed from shapes, in planning",
  unused: "that no output needs",
  branch_not_taken: "in a branch that is not taken",
  handed_on: "that only hand values on",
};

const section = (title, ...children) => html("section", {}, html("h3", {}, title), children);

function stepLink(step, state) {
  const onclick = () => state.select(step);
  return html("button", { class: "link", onclick }, span("index", step.index), step.label);
}

function faultList(run, state) {
  const faults = [
    ["The first step at fault", run.firstFailure],
    ["The first NaN or infinity", run.firstNonFinite],
  ].filter(([, step]) => step);
  const { outputs = [], expected = [] } = run.verification ?? {};
  return [
    faults.map(([what, step]) => div("remark failed", what, stepLink(step, state))),
    [...outputs, ...expected]
      .filter((output) => !output.ok)
      .map(({ name, difference }) => div("remark failed", html("b", {}, name), difference)),
  ];
}

/** A line with a bar under it, whose length is a share of the longest. */
function shareRow(label, { ms, share }, length, run, onclick) {
  return html(
    "button",
    { class: "share", onclick },
    span("what", label),
    run.timed && [span("muted", formatShare(share)), span("time", formatTime(ms))],
    html("span", {
      class: "bar",
      style: { "--heat": run.timed ? length : 0.5, "--length": length },
    }),
  );
}

function slowestList(run, state) {
  const slowest = run.steps
    .filter((step) => !step.free && step.ms > 0)
    .sort((a, b) => b.ms - a.ms)
    .slice(0, 5);
  return slowest.map((step) =>
    shareRow([span("index", step.index), step.label], step, step.ms / run.slowestMs, run, () =>
      state.select(step),
    ),
  );
}

function kernelList(run, state) {
  const kernels = new Map();
  for (const { kernel, ms = 0, share } of run.steps) {
    const sum = kernels.get(kernel) ?? { kernel, count: 0, ms: 0, share: 0 };
    kernels.set(kernel, {
      kernel,
      count: sum.count + 1,
      ms: sum.ms + ms,
      share: sum.share + share,
    });
  }
  const sorted = [...kernels.values()].sort((a, b) => b.ms - a.ms || b.count - a.count);
  return sorted.map((sum) => {
    const { kernel, count, ms } = sum;
    const length = run.totalMs > 0 ? ms / sorted[0].ms : count / sorted[0].count;
    const toggle = () => state.filter({ query: state.query === kernel ? "" : kernel });
    return shareRow([kernel, span("muted", ` ×${count}`)], sum, length, run, toggle);
  });
}

function unfusedList(run, state) {
  const steps = run.steps.filter((step) => step.unfused.length > 0);
  const hidden = steps.length - MOST_FINDINGS;
  const remark = (step) => div("remark unfused", stepLink(step, state), step.unfused[0].reason);
  return [
    steps.slice(0, MOST_FINDINGS).map(remark),
    hidden > 0 && div("muted", `and ${hidden} more`),
  ];
}

function notRunFacts(notRun) {
  const count = (code) => notRun.filter((entry) => entry.code === code).length;
  return [...new Set(notRun.map((entry) => entry.code))].map((code) =>
    div("", html("b", {}, count(code)), ` ${NOT_RUN_WORDS[code] ?? code}`),
  );
}

function overviewOf(run, state) {
  const notRun = run.profile.not_run ?? [];
  return [
    faultList(run, state),
    run.totalMs > 0 && run.steps.length > 5 && section("Slowest steps", slowestList(run, state)),
    run.steps.length > 0 &&
      section(run.timed ? "Time by kernel" : "Steps by kernel", kernelList(run, state)),
    run.steps.some((step) => step.unfused.length > 0) &&
      section("Not fused", unfusedList(run, state)),
    notRun.length > 0 && section("Nodes in no step", notRunFacts(notRun)),
  ];
}
