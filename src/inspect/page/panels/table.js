// The table of steps. Only the rows in view are in the document.
"use strict";

/** As in table.css. */
const ROW_HEIGHT = 38;
const SPARE_ROWS = 6;

function showTable(run, state) {
  const scroller = find("#steps .content");
  const columns = tableColumns(run);
  const body = html("tbody");
  let order = { column: columns[0], descending: false };
  let rows = [];

  const cellClass = (column) => `${column.id}${column.isFigure ? " figure" : ""}`;
  const headings = columns.map((column) =>
    html(
      "th",
      { class: cellClass(column), scope: "col" },
      html("button", { onclick: () => sortBy(column) }, column.title),
    ),
  );
  const empty = notice(run.steps.length > 0 ? "No step matches." : "No steps.");
  const table = html(
    "table",
    { class: run.timed && "timed" },
    html("thead", {}, html("tr", {}, headings)),
    body,
  );
  fill(scroller, table, empty);
  const untimed = run.timed ? run.steps.filter((step) => step.ms == null).length : 0;
  fill(
    find("#steps .hint"),
    untimed > 0 && `The timed runs took other steps for ${untimed} of these`,
  );

  function rowOf(step) {
    step.row ??= html(
      "tr",
      { "data-step": step.index, onclick: () => state.select(step) },
      columns.map((column) =>
        html("td", { class: cellClass(column) }, column.key(step) != null && column.cell(step)),
      ),
    );
    step.row.classList.toggle("selected", step === state.selected);
    return step.row;
  }

  function draw() {
    const count = Math.ceil(scroller.clientHeight / ROW_HEIGHT) + 2 * SPARE_ROWS;
    const first = clamp(
      Math.floor(scroller.scrollTop / ROW_HEIGHT) - SPARE_ROWS,
      0,
      rows.length - count,
    );
    const shown = rows.slice(first, first + count);
    const spacer = (length) =>
      html("tr", { "aria-hidden": true, style: { height: `${length * ROW_HEIGHT}px` } });
    fill(body, spacer(first), shown.map(rowOf), spacer(rows.length - first - shown.length));
  }

  function arrange() {
    rows = sortSteps(state.matches, order.column, order.descending);
    empty.hidden = rows.length > 0;
    const direction = order.descending ? "descending" : "ascending";
    headings.forEach((heading, index) =>
      heading.setAttribute("aria-sort", columns[index] === order.column ? direction : "none"),
    );
    scroller.scrollTop = 0;
    draw();
  }

  function sortBy(column) {
    order = { column, descending: column === order.column ? !order.descending : column.isFigure };
    arrange();
  }

  function revealSelected() {
    const top = rows.indexOf(state.selected) * ROW_HEIGHT;
    const room = scroller.clientHeight - table.tHead.offsetHeight - ROW_HEIGHT;
    if (top >= 0) {
      const closest = clamp(scroller.scrollTop, top - room, top);
      const isNear = Math.abs(closest - scroller.scrollTop) <= ROW_HEIGHT;
      scroller.scrollTop = isNear ? closest : top - room / 2;
    }
    draw();
  }

  scroller.addEventListener("scroll", draw);
  scroller.addEventListener("keydown", (event) => {
    if (event.key in STEP_KEYS) {
      event.preventDefault();
      state.selectNext(STEP_KEYS[event.key], rows);
    }
  });
  onResize(scroller, draw);
  state.on("filter", arrange);
  state.on("select", revealSelected);
  arrange();
}
