// The axis of the charts that run along the steps. Dragging over one of them narrows all.
"use strict";

class StepAxis {
  title = "step";
  format = String;

  constructor(run, state, frame) {
    const [first, last] = state.range ?? [0, run.steps.length - 1];
    Object.assign(this, { first, last, frame, steps: run.steps.slice(first, last + 1) });
    this.scale = linearScale(
      [first - 0.5, last + 0.5],
      [frame.left, frame.right],
      45,
      roundDecimal,
    );
    this.stepWidth = (frame.right - frame.left) / this.steps.length;
  }

  has(step) {
    return step?.index >= this.first && step.index <= this.last;
  }

  stepAt(pixel) {
    return this.steps[
      clamp(Math.round(this.scale.invert(pixel)), this.first, this.last) - this.first
    ];
  }

  /** The pixels that these steps take, of those in view. */
  extent(first, last = first) {
    return [
      this.scale(Math.max(first, this.first) - 0.5),
      this.scale(Math.min(last, this.last) + 0.5),
    ];
  }

  band(step) {
    const { top, bottom } = this.frame;
    const width = Math.max(this.stepWidth, 2);
    const x = this.scale(step.index) - width / 2;
    return svg("rect", {
      class: "band",
      "data-step": step.index,
      x,
      y: top,
      width,
      height: bottom - top,
    });
  }

  /** A path that is level across each step. */
  stairs(steps, heightOf) {
    const stair = (step, index) => {
      const [start, end] = this.extent(step.index);
      return index === 0
        ? `M${start} ${heightOf(step)}H${end}`
        : `H${start}V${heightOf(step)}H${end}`;
    };
    return steps.map(stair).join("");
  }
}

/** As `mountChart`, but `draw` also gets the axis. */
function mountStepChart(panel, run, state, key, draw) {
  let axis = null;
  const root = mountChart(panel, state, key, (frame) =>
    draw(frame, (axis = new StepAxis(run, state, frame))),
  );
  const brush = root.appendChild(svg("rect", { class: "brush", height: "100%" }));
  const pixelOf = (event) => event.clientX - root.getBoundingClientRect().left;
  let start = 0;
  let ends = null;

  root.addEventListener("pointerdown", (event) => {
    root.setPointerCapture(event.pointerId);
    [start, ends] = [pixelOf(event), null];
  });
  root.addEventListener("pointermove", (event) => {
    const pixel = pixelOf(event);
    if (
      axis &&
      root.hasPointerCapture(event.pointerId) &&
      (ends || Math.abs(pixel - start) > CLICK_SLOP)
    ) {
      ends = [Math.min(start, pixel), Math.max(start, pixel)];
      furnish(brush, { x: ends[0], width: ends[1] - ends[0] }, []);
    }
  });
  root.addEventListener("lostpointercapture", () => brush.removeAttribute("width"));
  // The click that ends a drag selects nothing.
  const endDrag = (event) => {
    if (ends) {
      event.stopPropagation();
      state.narrow(ends.map((pixel) => axis.stepAt(pixel).index));
    }
  };
  root.parentNode.addEventListener("click", endDrag, { capture: true });

  const hint = fill(panel.querySelector(".hint"), "Drag to zoom");
  const reset = html("button", { hidden: true, onclick: () => state.narrow(null) }, "All steps");
  hint.after(reset);
  state.on("range", () => (reset.hidden = !state.range));
}
