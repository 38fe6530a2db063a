// The page's heading: what ran, where, and the main figures.
"use strict";

function verdictFigure({ verification, steps, firstFailure }) {
  const checked = steps.filter((step) => step.check);
  const failed = checked.filter((step) => !step.check.ok);
  if (verification.ok) {
    return ["Verify", span("good", "Passed"), `${formatCount(checked.length, "step")} checked`];
  }
  const where = firstFailure
    ? `${formatCount(failed.length, "step")}, first at ${firstFailure.index}`
    : "in the outputs";
  return ["Verify", span("bad", "Failed"), where];
}

function showSummary(run) {
  const { profile, steps } = run;
  const { machine } = profile;
  document.title = `${run.title} · Lamina`;
  fill(find("#title"), run.title).title = run.title;
  const place = profile.timer
    ? [profile.device, profile.precision]
    : machine
      ? [machine.processor, machine.isa, formatCount(machine.threads, "thread")]
      : [];
  fill(find("#machine"), ["Lamina", profile.backend, ...place].filter(Boolean).join(" · "));

  const nodes = new Set(steps.flatMap((step) => step.nodes));
  const flops = sumOf(steps, (step) => step.flops * (step.calls ?? 1));
  const hasTail = profile.runs >= 10;
  const tail = ["p90", "p99"].map((name) => `${name} ${formatTime(profile[`${name}_ms`])}`);
  const figures = [
    run.timed && [
      "Median time",
      formatTime(profile.p50_ms),
      hasTail ? tail.join(" · ") : `of ${formatCount(profile.runs, "run")}`,
    ],
    ["Steps", steps.length.toLocaleString("en"), `for ${formatCount(nodes.size, "node")}`],
    [
      "Work",
      formatFlops(flops),
      profile.p50_ms > 0 && `${formatNumber(flops / profile.p50_ms / 1e6)} GFLOP/s`,
    ],
    [
      "Arena",
      formatBytes(profile.arena_bytes ?? 0),
      profile.peak_bytes != null && `${formatBytes(profile.peak_bytes)} in all`,
    ],
    run.verification && verdictFigure(run),
  ];
  fill(
    find("#figures"),
    figures
      .filter(Boolean)
      .map(([name, value, note]) =>
        div("", html("dt", {}, name), html("dd", {}, value), html("dd", { class: "note" }, note)),
      ),
  );
  if (run.slowestMs > 0) {
    fill(
      find("#heat-legend"),
      "Time of a step",
      span("", "0"),
      span("ramp"),
      formatTime(run.slowestMs),
    );
  }
}
