// Making elements. Text only ever enters the page as text nodes, so no name can become markup.
"use strict";

const find = (selector) => document.querySelector(selector);

/** `style` is an object, `onclick` and its like are listeners, and null and false are left out. */
function furnish(element, attributes, children) {
  for (const [name, value] of Object.entries(attributes)) {
    if (name === "style") {
      Object.entries(value).forEach((entry) => element.style.setProperty(...entry));
    } else if (name.startsWith("on")) {
      element.addEventListener(name.slice(2), value);
    } else if (value != null && value !== false) {
      element.setAttribute(name, value);
    }
  }
  return fill(element, children);
}

/** Replaces the children by elements and strings, in lists of any depth. */
function fill(element, ...children) {
  element.replaceChildren();
  for (const child of children.flat(Infinity)) {
    if (child != null && child !== false) {
      element.append(child);
    }
  }
  return element;
}

function html(tag, attributes = {}, ...children) {
  return furnish(document.createElement(tag), attributes, children);
}

function svg(tag, attributes = {}, ...children) {
  return furnish(document.createElementNS("http://www.w3.org/2000/svg", tag), attributes, children);
}

const span = (className, ...children) => html("span", { class: className }, children);
const div = (className, ...children) => html("div", { class: className }, children);

/** What a panel shows when it has nothing to draw. */
const notice = (...children) => div("notice", html("p", {}, children));

/** A name from the model. Where it does not fit, its end stays, since names differ most there. */
const nameTag = (name) => span("name", html("bdi", {}, name));

/** A whole name, which wraps after its slashes where it can. */
const fullName = (name) =>
  span(
    "full-name",
    name.split(/(?<=\/)/).map((part) => [part, html("wbr")]),
  );

const onResize = (element, react) => new ResizeObserver(react).observe(element);

/** Gives a function that has `work` done before the next frame, however often it is called. */
function oncePerFrame(work) {
  let request = 0;
  return () => {
    cancelAnimationFrame(request);
    request = requestAnimationFrame(work);
  };
}
