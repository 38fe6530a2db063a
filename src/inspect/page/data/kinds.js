// The kinds of step that deserve a look. Each has a filter, and those with a `badge` are marked.
"use strict";

const KINDS = [
  { id: "fused", title: "Fused", has: (step) => step.nodes.length > 1 },
  { id: "added", title: "Added copies", badge: "added", has: (step) => step.added },
  { id: "reference", title: "Fallback", badge: "fallback", has: (step) => step.fellBack },
  { id: "unfused", title: "Not fused", badge: "not fused", has: (step) => step.unfused.length > 0 },
  { id: "failed", title: "Failed", badge: "fails", has: (step) => step.check?.ok === false },
  { id: "non-finite", title: "NaN or ∞", badge: "NaN/∞", has: (step) => step.nonFinite },
];

const markedKinds = (step) => KINDS.filter((kind) => kind.badge && kind.has(step));
const badgesOf = (step) => markedKinds(step).map((kind) => span(`badge ${kind.id}`, kind.badge));

/** Why the step is of each of its kinds. The nodes of a chain that is not fused share a reason. */
function reasonsOf(step) {
  const byReason = new Map(step.unfused.map((entry) => [entry.reason, entry]));
  const reasons = [
    step.check?.difference && { kind: "failed", reason: step.check.difference },
    step.reason && { kind: "added", reason: step.reason },
    step.fellBack && {
      kind: "reference",
      reason:
        step.backend === "cpu"
          ? "it runs on the processor"
          : "no tuned kernel: it runs in plain loops",
    },
    ...[...byReason.values()].map((entry) => ({ ...entry, kind: "unfused" })),
  ];
  return reasons.filter(Boolean);
}
