// The side panel: all that is known of the selected step.
"use strict";

const MOST_LINKS = 20;

/** Leaves out the pairs that have no value. */
function factList(pairs) {
  const known = pairs.filter(([, value]) => value);
  return html(
    "dl",
    {},
    known.map(([name, value]) => [html("dt", {}, name), html("dd", {}, value)]),
  );
}

function costFacts(step) {
  const withRate = (amount, rate, unit) =>
    rate > 0 ? `${amount} · ${formatNumber(rate)} ${unit}` : amount;
  return factList([
    ["Kernel", `${step.kernel} on ${step.backend}`],
    ["Plan", step.plan > 0 && step.plan],
    ["Time", step.free ? "free: it moves no data" : timeAndShare(step)],
    ["Calls", step.calls > 1 && `${step.calls} in a run`],
    ["Work", step.flops > 0 && withRate(formatFlops(step.flops), step.gflops, "GFLOP/s")],
    [
      "Executed",
      step.executed_gflops < 0.99 * step.gflops && `${formatNumber(step.executed_gflops)} GFLOP/s`,
    ],
    ["Traffic", step.bytes > 0 && withRate(formatBytes(step.bytes), step.gbps, "GB/s")],
    [
      "Ceiling",
      step.ceiling_share > 0 && `${formatShare(step.ceiling_share)}, bound by ${step.bound}`,
    ],
    ["Live", step.live_bytes > 0 && formatBytes(step.live_bytes)],
  ]);
}

function errorFacts({ check }) {
  if (!check) {
    return div("muted", "This step has nothing to compare.");
  }
  const excuse = "It passes, since the file's nodes differ as much when they round another way.";
  return [
    factList([
      ["Own", span(check.ok ? "good" : "bad", formatError(check.error))],
      ["Tolerance", formatError(check.tolerance)],
      ["So far", formatError(check.accumulated_error)],
    ]),
    check.sensitive && div("muted", excuse),
  ];
}

function tensorFacts({ dtype, shape, strides, memory, offset }) {
  const place = memory === "arena" ? `arena at ${offset.toLocaleString("en")}` : memory;
  return [
    div("muted", `${dtype} ${formatShape(shape)} · ${place}`),
    strides.length > 1 && div("muted", `strides ${strides.join(", ")}`),
  ];
}

function tensorEntry(tensor, word, neighbours, state) {
  const links = [...new Set(neighbours)];
  const link = (step) => div("neighbour", span("muted", word), stepLink(step, state));
  return div(
    "entry",
    fullName(tensor.name),
    tensor.shape && tensorFacts(tensor),
    links.slice(0, MOST_LINKS).map(link),
    links.length > MOST_LINKS && div("muted", `and ${links.length - MOST_LINKS} more`),
  );
}

function detailsOf(step, run, state) {
  const nodes = step.nodes.map((name, index) =>
    div("entry node", html("b", {}, step.ops[index]), fullName(name)),
  );
  const inputs = step.inputs.map((input) =>
    tensorEntry(input, "from", input.source ? [input.source.step] : [], state),
  );
  const outputs = step.outputs.map((output) => tensorEntry(output, "to", output.readers, state));
  return [
    div("headline", html("b", {}, step.label), badgesOf(step)),
    reasonsOf(step).map(({ kind, code, reason }) =>
      div(`remark ${kind}`, reason, code && html("code", {}, code)),
    ),
    costFacts(step),
    run.verification && section("Error", errorFacts(step)),
    nodes.length > 0 && section(formatCount(nodes.length, "node"), nodes),
    inputs.length > 0 && section("Reads", inputs),
    outputs.length > 0 && section("Writes", outputs),
  ];
}

function showDetails(run, state) {
  const content = find("#details .content");
  const back = html("button", { onclick: () => state.select(null) }, "Overview");
  find("#details .hint").after(back);

  function update() {
    const step = state.selected;
    back.hidden = !step;
    fill(find("#details h2"), step ? `Step ${step.index}` : "Overview");
    fill(content, step ? detailsOf(step, run, state) : overviewOf(run, state));
    content.scrollTop = 0;
  }
  state.on("select", update);
  update();
}
