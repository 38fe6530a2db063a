// The note that follows the pointer.
"use strict";

function hideTooltip() {
  find("#tooltip").hidden = true;
}

/** Names the step, and adds lines about it. */
function showTooltip(event, step, ...lines) {
  const tooltip = fill(
    find("#tooltip"),
    html("strong", {}, span("index", step.index), step.label),
    div("muted", step.nodes[0]),
    lines.filter(Boolean).map((line) => div("", line)),
  );
  tooltip.hidden = false;
  const beside = (pointer, size, room) =>
    `${Math.max(4, pointer + 14 + size < room ? pointer + 14 : pointer - 14 - size)}px`;
  tooltip.style.left = beside(event.clientX, tooltip.offsetWidth, innerWidth);
  tooltip.style.top = beside(event.clientY, tooltip.offsetHeight, innerHeight);
}

const timeAndShare = (step) =>
  step.ms == null ? null : `${formatTime(step.ms)} · ${formatShare(step.share)} of the run`;
