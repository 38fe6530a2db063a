// Reads the reports that are in the page, and starts each part of it.
"use strict";

{
  const run = readRun(JSON.parse(find("#reports").textContent));
  const state = new State(run.steps);
  showSummary(run);
  showFilters(run, state);
  showGraph(run, state);
  showTable(run, state);
  showDetails(run, state);
  showRoofline(run, state);
  showMemory(run, state);
  showErrors(run, state);
  addEnlargeButtons();
  followKeys(state);
  followAddress(run, state);
}
