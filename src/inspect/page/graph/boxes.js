// The graph's vertices and how each looks: a box for a step, with the file's nodes inside it, and
// a pill for each of the model's inputs and outputs. The heights here are those of graph.css.
"use strict";

const BOX = { width: 208, frame: 46, node: 22, line: 14, slim: 26, slimWidth: 160 };
const MOST_NODES_IN_BOX = 7;

const isSlim = (step) => step.free && step.nodes.length === 1 && markedKinds(step).length === 0;

/** How many lines the box keeps for the step's first reason, which is cut off after them. */
const reasonLines = (step) => Math.min(Math.ceil((reasonsOf(step)[0]?.reason.length ?? 0) / 30), 4);

function stepVertex(step) {
  const nodes = Math.min(step.nodes.length, MOST_NODES_IN_BOX);
  return isSlim(step)
    ? { step, width: BOX.slimWidth, height: BOX.slim }
    : {
        step,
        width: BOX.width,
        height: BOX.frame + nodes * BOX.node + reasonLines(step) * BOX.line,
      };
}

/** Whether the caller gets this tensor. What a view or a later plan reads may only pass through. */
function isResult(tensor) {
  const passesOn = (reader) => reader.free || reader.plan !== tensor.step.plan;
  return tensor.memory === "output" && !tensor.readers.some(passesOn);
}

/** In topological order. */
function graphVertices({ steps, profile }) {
  const modelInputs = new Set(profile.inputs?.map((input) => input.name));
  const vertices = [];
  const add = (vertex, sources) => {
    Object.assign(vertex, { sources: [...new Set(sources)], targets: [] });
    vertex.sources.forEach((source) => source.targets.push(vertex));
    vertices.push(vertex);
    return vertex;
  };
  // A pill is `handed` where it may only lie between plans, as what a loop carries does.
  const pill = (tensor, handed) => ({ tensor, handed, width: BOX.width, height: BOX.slim });
  const known = new Map();
  const sourceOf = (input) => {
    const key = input.source?.step ?? input.name;
    if (!known.has(key) && input.memory === "input") {
      known.set(key, add(pill(input, !modelInputs.has(input.name)), []));
    }
    return known.get(key) ?? [];
  };
  // A step that packs an operand writes no tensor, and serves the next step with the file's nodes.
  const packers = [];
  for (const step of steps) {
    const sources = [...step.inputs.flatMap(sourceOf), ...(step.added ? [] : packers.splice(0))];
    const vertex = add(stepVertex(step), sources);
    known.set(step, vertex);
    if (step.added && step.outputs.length === 0) {
      packers.push(vertex);
    }
    for (const output of step.outputs.filter(isResult)) {
      add(pill(output, step.plan !== steps.at(-1).plan), [vertex]);
    }
  }
  return vertices;
}

function nodeRows(step) {
  const shown = step.nodes.length > MOST_NODES_IN_BOX ? MOST_NODES_IN_BOX - 1 : MOST_NODES_IN_BOX;
  const rows = step.nodes
    .slice(0, shown)
    .map((name, index) => div("node", html("b", {}, step.ops[index]), nameTag(name)));
  const hidden = step.nodes.length - shown;
  return [rows, hidden > 0 && div("node more", `and ${hidden} more`)];
}

/** What a box says in large type, from afar. */
function captionOf({ ops, kernel }) {
  if (ops.length === 0 || ops.length > 5) {
    return kernel.replaceAll("_", " ");
  }
  return ops.length === 1 ? ops[0] : `${ops[0]} +${ops.length - 1}`;
}

function stepBox(step) {
  if (isSlim(step)) {
    return div(
      "box slim",
      span("index", step.index),
      html("b", {}, step.label),
      span("muted", "free"),
    );
  }
  const [reason] = reasonsOf(step);
  const [output] = step.outputs;
  return div(
    ["box", ...markedKinds(step).map((kind) => kind.id)].join(" "),
    div(
      "head",
      span("index", step.index),
      span("kernel", step.kernel),
      step.ms != null && !step.free && html("b", {}, formatTime(step.ms)),
    ),
    nodeRows(step),
    reason && html("div", { class: "why", style: { "--lines": reasonLines(step) } }, reason.reason),
    div("foot", span("shape", output && formatShape(output.shape)), badgesOf(step)),
    div(
      "caption",
      html("b", {}, captionOf(step)),
      step.ms != null && span("", formatTime(step.ms)),
    ),
  );
}

function vertexElement({ step, tensor, handed, bounds, width, height }) {
  const element = step
    ? stepBox(step)
    : div(
        handed ? "box pill handed" : "box pill",
        nameTag(tensor.name),
        span("shape", formatShape(tensor.shape)),
      );
  Object.assign(element.style, {
    left: `${bounds.left}px`,
    top: `${bounds.top}px`,
    width: `${width}px`,
    height: `${height}px`,
  });
  if (step) {
    element.dataset.step = step.index;
    element.style.setProperty("--heat", step.heat);
  } else {
    element.title = `${tensor.name}: ${tensor.dtype} ${formatShape(tensor.shape)}`;
  }
  return element;
}
