import { h } from "../lib/dom.js";
import { range } from "../lib/format.js";
import { stateBadge } from "./badges.js";
import { clipped } from "./table.js";

/** The entries that an action is about to touch. */
export function preview(items) {
  const row = (entry) =>
    h(
      "li",
      h("b", { title: entry.ref.id }, entry.ref.id),
      clipped(`${range(entry)} · ${entry.subscription}`, "muted"),
      stateBadge(entry.state),
    );
  return h("ul.preview", { "aria-label": "Preview", tabindex: 0 }, items.map(row));
}
