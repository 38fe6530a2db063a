// The strip beside the graph: a scroll bar that shows where along the graph the time goes.
"use strict";

/** Gives the function that moves its thumb to the camera's view. */
function showRail(vertices, bounds, camera, state) {
  const rail = find("#rail");
  const thumb = div("thumb");
  const marker = div("marker");
  const share = (y) => clamp(y / bounds.bottom, 0, 1);
  const steps = vertices.filter((vertex) => vertex.step);

  /** One bar for each stretch of a few pixels, as long as its slowest step that matches. */
  function drawBars() {
    const count = Math.floor(rail.clientHeight / 3);
    const bars = new Map();
    for (const { step, bounds } of steps.filter(({ step }) => state.matches.has(step))) {
      const first = Math.floor(share(bounds.top) * count);
      const end = Math.max(first + 1, Math.floor(share(bounds.bottom) * count));
      for (let row = first; row < end; ++row) {
        const { heat = 0, failed = false } = bars.get(row) ?? {};
        bars.set(row, {
          heat: Math.max(heat, step.heat),
          failed: failed || step.check?.ok === false,
        });
      }
    }
    const bar = ([row, { heat, failed }]) =>
      svg("rect", {
        class: failed && "failed",
        y: 3 * row,
        height: 3,
        width: `${failed ? 100 : 15 + 85 * heat}%`,
        style: { "--heat": heat },
      });
    fill(rail, svg("svg", {}, [...bars].map(bar)), thumb, marker);
  }

  function drag(event) {
    if (rail.hasPointerCapture(event.pointerId)) {
      const { top, height } = rail.getBoundingClientRect();
      const { left, right } = camera.view;
      const y = ((event.clientY - top) / height) * bounds.bottom;
      // The graph may lie elsewhere at that height: keep its nearest box in view.
      const distance = (vertex) =>
        4 * Math.abs(vertex.y - y) + Math.abs(vertex.x - (left + right) / 2);
      const { x } = nearest(vertices, distance);
      camera.centreOn(x > left && x < right ? (left + right) / 2 : x, y);
    }
  }

  rail.addEventListener("pointerdown", (event) => {
    rail.setPointerCapture(event.pointerId);
    drag(event);
  });
  rail.addEventListener("pointermove", drag);
  onResize(rail, drawBars);
  state.on("filter", drawBars);

  return function update() {
    const { top, bottom } = camera.view;
    thumb.style.top = `min(${100 * share(top)}%, 100% - 8px)`;
    thumb.style.height = `max(${100 * (share(bottom) - share(top))}%, 8px)`;
    const selected = steps[state.selected?.index];
    marker.hidden = !selected;
    marker.style.top = `${100 * share(selected ? selected.y + selected.height / 2 : 0)}%`;
  };
}
