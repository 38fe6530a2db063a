// Getting about: the keyboard, a step's address, and enlarging a panel.
"use strict";

const STEP_KEYS = { ArrowUp: -1, ArrowDown: 1 };

/** Makes the panel fill the page, with the details beside it; null shows all again. */
function enlarge(panel) {
  for (const other of document.querySelectorAll(".panel")) {
    other.classList.toggle("enlarged", other === panel);
    other.querySelector(".enlarge")?.setAttribute("aria-pressed", other === panel);
  }
}

function addEnlargeButtons() {
  for (const panel of document.querySelectorAll(".panel:not(#details)")) {
    const icon = svg(
      "svg",
      { viewBox: "0 0 12 12" },
      svg("path", { d: "M7 1h4v4M11 1L7.5 4.5M5 11H1V7M1 11l3.5 -3.5" }),
    );
    const onclick = () => enlarge(panel.classList.contains("enlarged") ? null : panel);
    const attributes = {
      class: "enlarge",
      title: "Enlarge",
      "aria-label": "Enlarge",
      "aria-pressed": "false",
      onclick,
    };
    panel.querySelector("header").append(html("button", attributes, icon));
  }
}

function followKeys(state) {
  addEventListener("keydown", (event) => {
    const search = find("#search");
    if (event.defaultPrevented || event.ctrlKey || event.metaKey || event.altKey) {
      return;
    }
    if (event.key in STEP_KEYS) {
      event.preventDefault();
      state.selectNext(STEP_KEYS[event.key]);
    } else if (event.key === "/" && event.target !== search) {
      event.preventDefault();
      search.select();
    } else if (event.key === "Escape" && find(".enlarged")) {
      enlarge(null);
    } else if (event.key === "Escape") {
      state.filter({ query: "", kind: null });
      state.select(null);
    }
  });
}

/** The address ends in `#step=N` while a step is selected. A page opens on that, or on a fault. */
function followAddress(run, state) {
  const named = () => run.steps[/^#step=(\d+)$/.exec(location.hash)?.[1]];
  state.select(named() ?? run.firstFailure ?? run.firstNonFinite);
  addEventListener("hashchange", () => state.select(named()));

  // Browsers limit how often the address may change, and a held key would exceed that.
  let timer = 0;
  state.on("select", () => {
    const address =
      location.href.split("#")[0] + (state.selected ? `#step=${state.selected.index}` : "");
    clearTimeout(timer);
    timer = setTimeout(() => history.replaceState(null, "", address), 200);
  });
}
