// The part of the graph that is in view, and the gestures that move it.
"use strict";

const STAGE_MARGIN = 20;
const READABLE_SCALE = 0.8;
const LARGEST_SCALE = 2;
/** A press that moves less than this many pixels is a click. */
const CLICK_SLOP = 4;

class Camera {
  /** The graph's point at the stage's top left corner. */
  x = 0;
  y = 0;
  scale = 1;
  /** Whether the last press moved the graph. */
  dragged = false;

  #stage;
  #bounds;
  #changed;

  constructor(stage, bounds, changed) {
    this.#stage = stage;
    this.#bounds = bounds;
    this.#changed = changed;
    this.#followPointers();
    stage.addEventListener("wheel", (event) => this.#turnWheel(event), { passive: false });
  }

  /** In the graph's coordinates. */
  get view() {
    const width = this.#stage.clientWidth / this.scale;
    const height = this.#stage.clientHeight / this.scale;
    return {
      left: this.x,
      top: this.y,
      right: this.x + width,
      bottom: this.y + height,
      width,
      height,
    };
  }

  /** The scales at which the graph's width and its height fill the stage. */
  get #fits() {
    const { left, right, top, bottom } = this.#bounds;
    const room = (size) => Math.max(size - 2 * STAGE_MARGIN, 1);
    return [
      room(this.#stage.clientWidth) / (right - left),
      room(this.#stage.clientHeight) / (bottom - top),
    ];
  }

  /** Stops at the graph's borders, and centres an axis on which all of it fits. */
  moveTo(x, y) {
    const margin = STAGE_MARGIN / this.scale;
    const within = (value, low, high, size) =>
      high - low + 2 * margin <= size
        ? (low + high - size) / 2
        : clamp(value, low - margin, high + margin - size);
    this.x = within(x, this.#bounds.left, this.#bounds.right, this.view.width);
    this.y = within(y, this.#bounds.top, this.#bounds.bottom, this.view.height);
    this.#changed();
  }

  centreOn(x, y) {
    this.moveTo(x - this.view.width / 2, y - this.view.height / 2);
  }

  /** Keeps a point of the stage where it is. */
  zoom(factor, x = this.#stage.clientWidth / 2, y = this.#stage.clientHeight / 2) {
    const before = this.scale;
    this.scale = clamp(before * factor, Math.min(...this.#fits, 0.5), LARGEST_SCALE);
    this.moveTo(this.x + x / before - x / this.scale, this.y + y / before - y / this.scale);
  }

  fit() {
    this.zoom(Math.min(...this.#fits, 1) / this.scale);
  }

  /** As much of the width as stays readable, from the top and above this box. */
  start(box) {
    this.scale = clamp(this.#fits[0], READABLE_SCALE, 1);
    this.centreOn((box.left + box.right) / 2, -Infinity);
  }

  /** Moves only if the box cannot be read where it is. */
  reveal(box) {
    const { left, right, top, bottom } = this.view;
    const inside = box.left >= left && box.right <= right && box.top >= top && box.bottom <= bottom;
    if (!inside || this.scale < DETAIL_SCALE / 2) {
      this.scale = Math.max(this.scale, READABLE_SCALE);
      this.centreOn((box.left + box.right) / 2, (box.top + box.bottom) / 2);
    }
  }

  #pan(x, y) {
    this.moveTo(this.x + x / this.scale, this.y + y / this.scale);
  }

  #zoomAt(factor, { clientX, clientY }) {
    const { left, top } = this.#stage.getBoundingClientRect();
    this.zoom(factor, clientX - left, clientY - top);
  }

  #turnWheel(event) {
    const before = this.y;
    const pixels = event.deltaMode === WheelEvent.DOM_DELTA_PIXEL ? 1 : 20;
    const [x, y] = [event.deltaX * pixels, event.deltaY * pixels];
    if (event.ctrlKey || event.metaKey) {
      // A pinch on a touchpad also arrives as this, in much smaller amounts than a wheel's notch.
      this.#zoomAt(Math.exp(-clamp(y, -25, 25) / 100), event);
    } else if (event.shiftKey) {
      this.#pan(x + y, 0);
    } else {
      this.#pan(x, y);
      if (this.y === before && Math.abs(y) > Math.abs(x)) {
        return; // At the graph's end, the page scrolls on.
      }
    }
    event.preventDefault();
  }

  #followPointers() {
    const pressed = new Map();
    const distance = (a, b) => Math.hypot(a.clientX - b.clientX, a.clientY - b.clientY);
    this.#stage.addEventListener("pointerdown", (event) => {
      if (event.button === 0) {
        pressed.set(event.pointerId, event);
        this.dragged = false;
      }
    });
    addEventListener("pointermove", (event) => {
      const last = pressed.get(event.pointerId);
      if (!last || (!this.dragged && distance(event, last) < CLICK_SLOP)) {
        return;
      }
      this.dragged = true;
      pressed.set(event.pointerId, event);
      const other = [...pressed.values()].find((pointer) => pointer !== event);
      if (other) {
        this.#zoomAt((distance(event, other) + 1) / (distance(last, other) + 1), other);
      } else {
        this.#pan(last.clientX - event.clientX, last.clientY - event.clientY);
      }
    });
    for (const ending of ["pointerup", "pointercancel"]) {
      addEventListener(ending, (event) => pressed.delete(event.pointerId));
    }
  }
}
