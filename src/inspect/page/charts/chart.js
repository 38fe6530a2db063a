// What the charts share: a frame with axes, the pointer, and the marks of the selected step.
"use strict";

const CHART_MARGIN = { left: 52, right: 14, top: 28, bottom: 34 };

/** Grid lines and labels. `x` and `y` each have a `scale`, a `format` and perhaps a `title`. */
function axes({ left, right, top, bottom }, x, y) {
  return svg(
    "g",
    { class: "axes" },
    y.scale.ticks.map((tick) => [
      svg("path", { class: "grid", d: `M${left} ${Math.round(y.scale(tick)) + 0.5}H${right}` }),
      svg("text", { class: "end", x: left - 6, y: y.scale(tick) + 4 }, y.format(tick)),
    ]),
    x.scale.ticks.map((tick) => [
      svg("path", { class: "axis", d: `M${Math.round(x.scale(tick)) + 0.5} ${bottom}v4` }),
      svg("text", { class: "middle", x: x.scale(tick), y: bottom + 15 }, x.format(tick)),
    ]),
    svg("path", { class: "axis", d: `M${left} ${bottom + 0.5}H${right}` }),
    svg("text", { class: "middle", x: (left + right) / 2, y: bottom + 29 }, x.title),
    y.title &&
      svg(
        "text",
        { class: "middle", transform: `translate(16 ${(top + bottom) / 2}) rotate(-90)` },
        y.title,
      ),
  );
}

/** `key` gives the meaning of each class of swatch. */
const legend = (key) =>
  div(
    "legend",
    Object.entries(key).map(([mark, text]) => span("", span(`swatch ${mark}`), text)),
  );

/**
 * Keeps a chart in a panel up to date, and gives its SVG element.
 *
 * `draw(frame)` gives the chart's `marks`; `highlight(step)`, the marks for a step that is selected
 * or pointed at; and `pick(x, y)`, the step at a point followed by the lines of its tooltip.
 */
function mountChart(panel, state, key, draw) {
  const content = panel.querySelector(".content");
  const [marks, pointed, selected] = ["marks", "pointed", "selected"].map((name) =>
    svg("g", { class: name }),
  );
  const root = svg(
    "svg",
    { role: "img", "aria-label": panel.querySelector("h2").textContent },
    marks,
    pointed,
    selected,
  );
  fill(content, root, legend(key));
  let chart = null;

  function markSelected() {
    fill(selected, state.selected && chart?.highlight(state.selected));
  }

  function redraw() {
    const { left, right, top, bottom } = CHART_MARGIN;
    const frame = {
      left,
      top,
      right: content.clientWidth - right,
      bottom: content.clientHeight - bottom,
    };
    chart = frame.right > left + 40 && frame.bottom > top + 40 ? draw(frame) : null;
    fill(marks, chart?.marks);
    fill(pointed);
    markSelected();
  }

  function pick(event) {
    const { left, top } = root.getBoundingClientRect();
    return chart?.pick(event.clientX - left, event.clientY - top) ?? [];
  }

  root.addEventListener("pointermove", (event) => {
    const [step, ...lines] = pick(event);
    fill(pointed, step && chart.highlight(step));
    return step ? showTooltip(event, step, ...lines) : hideTooltip();
  });
  root.addEventListener("pointerleave", () => {
    fill(pointed);
    hideTooltip();
  });
  root.addEventListener("click", (event) => state.select(pick(event)[0]));
  onResize(content, redraw);
  state.on("select", markSelected);
  state.on("filter", oncePerFrame(redraw));
  state.on("range", redraw);
  return root;
}

const fadedUnless = (matches, className) => (matches ? className : `${className} faded`);
