// The search box and a button for each kind of step. They filter every panel.
"use strict";

function showFilters(run, state) {
  const search = find("#search");
  search.addEventListener("input", () => state.filter({ query: search.value }));
  search.addEventListener("keydown", (event) => {
    if (event.key === "Enter") {
      state.selectNext(event.shiftKey ? -1 : 1);
    }
  });

  const buttons = new Map();
  for (const kind of KINDS) {
    const count = run.steps.filter(kind.has).length;
    const onclick = () => state.filter({ kind: state.kind === kind ? null : kind });
    if (count > 0) {
      buttons.set(
        kind,
        html("button", { class: kind.id, onclick }, kind.title, html("b", {}, count)),
      );
    }
  }
  fill(find("#kinds"), [...buttons.values()]);

  function update() {
    search.value = state.query;
    buttons.forEach((button, kind) => button.setAttribute("aria-pressed", kind === state.kind));
    const matches = [...state.matches];
    const share =
      run.totalMs > 0 ? `, ${formatShare(sumOf(matches, (step) => step.share))} of the time` : "";
    const active = state.query !== "" || state.kind !== null;
    fill(
      find("#matches"),
      active && `${matches.length} of ${formatCount(run.steps.length, "step")}${share}`,
    );
  }
  state.on("filter", update);
  update();
}
