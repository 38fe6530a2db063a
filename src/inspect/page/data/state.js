// What the user has chosen. Every panel reads it here, and hears from here when it changes.
"use strict";

function searchText(step) {
  const tensors = [...step.inputs, ...step.outputs].map((tensor) => tensor.name);
  const reasons = reasonsOf(step).map((entry) => entry.reason);
  return [step.kernel, step.ops, step.nodes, tensors, reasons].flat().join("\n").toLowerCase();
}

class State {
  /** A step, or null. */
  selected = null;
  query = "";
  /** One of KINDS, or null. */
  kind = null;
  /** The first and last step of the charts that run along the steps; null for all. */
  range = null;

  #steps;
  #texts;
  #listeners = { select: [], filter: [], range: [] };

  constructor(steps) {
    this.#steps = steps;
    this.#texts = steps.map(searchText);
    /** The steps that pass the filters, in the run's order. */
    this.matches = new Set(steps);
  }

  on(event, listener) {
    this.#listeners[event].push(listener);
  }

  #tell(event) {
    this.#listeners[event].forEach((listener) => listener());
  }

  select(step) {
    this.selected = step ?? null;
    if (step && this.range && clamp(step.index, ...this.range) !== step.index) {
      this.narrow(null);
    }
    this.#tell("select");
  }

  /** Selects the step that is `by` places from the selected one in `list`, which is a ring. */
  selectNext(by, list = [...this.matches]) {
    const at = list.indexOf(this.selected);
    this.select(list.at(at < 0 ? Math.min(by, 0) : (at + by) % list.length) ?? this.selected);
  }

  /** A step matches if it is of the kind, and has each word of the query somewhere. */
  filter({ query = this.query, kind = this.kind }) {
    const words = query.toLowerCase().split(/\s+/);
    const passes = (step) =>
      (!kind || kind.has(step)) && words.every((word) => this.#texts[step.index].includes(word));
    Object.assign(this, { query, kind, matches: new Set(this.#steps.filter(passes)) });
    this.#tell("filter");
  }

  narrow(range) {
    this.range = range;
    this.#tell("range");
  }
}
