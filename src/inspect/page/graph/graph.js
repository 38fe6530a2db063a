// The graph's panel. Only what is in view is in the document, which keeps a large graph quick.
"use strict";

/** Below the first scale a box has only a caption, and below the second it is a plain shape. */
const DETAIL_SCALE = 0.55;
const TEXT_SCALE = 0.2;

const overlap = (a, b) =>
  a.left < b.right && b.left < a.right && a.top < b.bottom && b.top < a.bottom;

/** Makes these the parent's children, without disturbing those that already are. */
function keepOnly(parent, elements) {
  const wanted = new Set(elements);
  [...parent.children].filter((child) => !wanted.has(child)).forEach((child) => child.remove());
  elements.filter((element) => !element.parentNode).forEach((element) => parent.append(element));
}

function plainShape({ step, bounds, width, height }) {
  return svg("rect", {
    class: ["shape", ...(step ? markedKinds(step).map((kind) => kind.id) : [])].join(" "),
    x: bounds.left,
    y: bounds.top,
    width,
    height,
    rx: 8,
    "data-step": step?.index,
    style: { "--heat": step?.heat ?? 0 },
  });
}

function showGraph(run, state) {
  const stage = find("#stage");
  if (run.steps.length === 0) {
    fill(find("#graph .content"), notice("This run has no steps: its outputs need no computing."));
    find("#graph")
      .querySelectorAll("header :not(h2)")
      .forEach((control) => (control.hidden = true));
    return;
  }
  const vertices = graphVertices(run);
  const ofSteps = vertices.filter((vertex) => vertex.step);
  const { edges, bounds } = layOut(vertices);
  const wires = svg("path", { class: "wire" });
  const loose = svg("path", { class: "wire loose" });
  const chosen = svg("path", { class: "wire chosen" });
  const shapes = svg("g");
  const drawing = svg("g", {}, loose, wires, chosen, shapes);
  const boxes = div("boxes");
  fill(stage, svg("svg", {}, drawing), boxes);

  function elementOf(vertex, plain) {
    const element = plain
      ? (vertex.shape ??= plainShape(vertex))
      : (vertex.element ??= vertexElement(vertex));
    if (vertex.step) {
      element.classList.toggle("selected", vertex.step === state.selected);
      element.classList.toggle("faded", !state.matches.has(vertex.step));
    }
    return element;
  }

  function draw() {
    const { x, y, scale, view } = camera;
    const shift = [x, y].map((corner) => Math.round(-corner * scale));
    const matrix = `matrix(${scale},0,0,${scale},${shift})`;
    drawing.setAttribute("transform", matrix);
    boxes.style.transform = matrix;
    boxes.classList.toggle("distant", scale < DETAIL_SCALE);

    const plain = scale < TEXT_SCALE;
    const inView = (item) => overlap(item.bounds, view);
    const elements = vertices.filter(inView).map((vertex) => elementOf(vertex, plain));
    keepOnly(shapes, plain ? elements : []);
    keepOnly(boxes, plain ? [] : elements);

    const selected = ofSteps[state.selected?.index];
    const paths = new Map([wires, loose, chosen].map((wire) => [wire, ""]));
    for (const { source, target, hasLane, path } of edges.filter(inView)) {
      const wire = source === selected || target === selected ? chosen : hasLane ? wires : loose;
      paths.set(wire, paths.get(wire) + path);
    }
    paths.forEach((path, wire) => wire.setAttribute("d", path));
    updateRail();
  }

  const camera = new Camera(stage, bounds, oncePerFrame(draw));
  const updateRail = showRail(vertices, bounds, camera, state);
  camera.start(vertices.find((vertex) => vertex.layer === 0).bounds);

  const stepAt = (event) => run.steps[event.target.closest("[data-step]")?.dataset.step];
  stage.addEventListener("click", (event) => camera.dragged || state.select(stepAt(event)));
  stage.addEventListener("pointerleave", hideTooltip);
  stage.addEventListener("pointermove", (event) => {
    const step = camera.scale < READABLE_SCALE && event.buttons === 0 && stepAt(event);
    return step ? showTooltip(event, step, timeAndShare(step)) : hideTooltip();
  });
  find("#zoom-in").addEventListener("click", () => camera.zoom(1.5));
  find("#zoom-out").addEventListener("click", () => camera.zoom(1 / 1.5));
  find("#zoom-fit").addEventListener("click", () => camera.fit());

  const revealSelected = () =>
    state.selected && camera.reveal(ofSteps[state.selected.index].bounds);
  onResize(stage, () => {
    camera.moveTo(camera.x, camera.y);
    revealSelected();
  });
  state.on("select", () => {
    revealSelected();
    draw();
  });
  state.on("filter", () => {
    const matches = ofSteps.filter(({ step }) => state.matches.has(step));
    if (matches.length > 0 && !matches.some((vertex) => overlap(vertex.bounds, camera.view))) {
      camera.reveal(matches[0].bounds);
    }
    draw();
  });
}
