// Which entries are ticked. It outlasts a refresh, and ends when the filters or the page change.

import { ACTIONS } from "../dialogs/actions.js";
import { actOnMatching } from "../dialogs/bulk.js";
import { actOnSelected } from "../dialogs/selected.js";
import { h, redraw } from "../lib/dom.js";
import { button } from "./layout.js";

const ticked = new Set();
let allMatching = false;

function tick(items, on) {
  for (const { id } of items) on ? ticked.add(id) : ticked.delete(id);
  allMatching = false;
  redraw();
}

function clear() {
  ticked.clear();
  tick([]);
}

addEventListener("hashchange", clear);

const isTicked = (entry) => allMatching || ticked.has(entry.id);

export function tickColumn(items) {
  const box = (label, covered) => {
    const checked = covered.every(isTicked);
    const indeterminate = !checked && covered.some(isTicked);
    const onchange = (event) => tick(covered, event.target.checked);
    return h("input", { type: "checkbox", "aria-label": label, checked, indeterminate, onchange });
  };
  return {
    class: "tick",
    head: box("Select this page", items),
    cell: (entry) => box(`Select ${entry.ref.id}`, [entry]),
  };
}

/** `matching` is `{ filter, count, pattern }`, where a bulk operation could take all that the list shows. */
export function selectionBar(items, matching) {
  const chosen = items.filter(isTicked);
  if (!chosen.length) return null;

  function widen() {
    tick(items, true);
    allMatching = true;
  }
  const act = (action) =>
    allMatching
      ? actOnMatching(action, matching.filter, matching.pattern)
      : actOnSelected(action, chosen, (entry) => tick([entry], false));
  return h(
    ".selection",
    { role: "group", "aria-label": "Selection" },
    h("strong", allMatching ? `All ${matching.count} selected` : `${chosen.length} selected`),
    matching &&
      !allMatching &&
      button(`Select all ${matching.count} that match`, null, widen, { class: "link" }),
    button("Clear", null, clear, { class: "link" }),
    h(
      ".actions",
      Object.entries(ACTIONS).map(([action, { label, icon }]) => button(label, icon, () => act(action))),
    ),
  );
}
