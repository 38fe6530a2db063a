// The table's columns: what each shows, and how it sorts.
"use strict";

const twoLines = (first, second) => [div("line", first), div("line second", second)];

function nodesCell(step) {
  const second = step.added ? span("", step.reason) : nameTag(step.nodes[0]);
  return twoLines([html("b", {}, step.label), badgesOf(step)], second);
}

function kernelCell({ kernel, outputs: [output] }) {
  return twoLines(span("", kernel), span("", output && formatShape(output.shape)));
}

function timeCell(step, run) {
  if (step.free) {
    return span("muted", "free");
  }
  const style = { "--heat": step.heat, "--length": step.ms / run.slowestMs || 0 };
  return [
    div("line", span("muted", formatShare(step.share)), formatTime(step.ms)),
    html("div", { class: "bar", style }),
  ];
}

const errorCell = ({ check }) => span(check.ok ? "" : "bad", formatError(check.error));

/** `key` gives what a column sorts by, or nothing for an empty cell. Figures start descending. */
function tableColumns(run) {
  const text = (id, title, key, cell) => ({ id, title, key, cell, isFigure: false });
  const figure = (id, title, key, cell) => ({ id, title, key, cell, isFigure: true });
  const amount = (id, title, field, format) =>
    figure(
      id,
      title,
      (step) => step[field] || null,
      (step) => format(step[field]),
    );
  const indexOf = (step) => step.index;
  const timeOf = (step) => (step.free ? 0 : step.ms);
  const columns = [
    text("index", "#", indexOf, indexOf),
    text("nodes", "Nodes", (step) => `${step.label} ${step.nodes[0]}`, nodesCell),
    text("kernel", "Kernel", (step) => step.kernel, kernelCell),
    run.timed && figure("time", "Time", timeOf, (step) => timeCell(step, run)),
    amount("flops", "Work", "flops", formatFlops),
    amount("bytes", "Traffic", "bytes", formatBytes),
    run.timed && amount("gflops", "GFLOP/s", "gflops", formatNumber),
    run.timed && amount("gbps", "GB/s", "gbps", formatNumber),
    run.timed && amount("ceiling", "Ceiling", "ceiling_share", formatShare),
    run.verification && figure("error", "Error", (step) => step.check?.error, errorCell),
  ];
  return columns.filter(Boolean);
}

/** Empty cells go last in both directions, and equal ones stay in the run's order. */
function sortSteps(steps, { key }, descending) {
  const collator = new Intl.Collator("en", { numeric: true });
  const compare = (a, b) => (typeof a === "string" ? collator.compare(a, b) : a - b);
  const filled = [...steps].filter((step) => key(step) != null);
  filled.sort((a, b) => (descending ? -1 : 1) * compare(key(a), key(b)));
  return [...filled, ...[...steps].filter((step) => key(step) == null)];
}
