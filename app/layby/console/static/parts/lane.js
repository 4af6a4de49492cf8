// An entry's range as a queue in a lay-by: the event that failed, and those held behind it.

import { h } from "../lib/dom.js";
import { bounds } from "../lib/format.js";
import { icon } from "./icons.js";

const MOST_DRAWN = 5n;

/** Points before `keptFrom` are drawn as dropped. */
export function lane(entry, keptFrom = 0n) {
  const { unit, from, through } = bounds(entry);
  const length = through - from + 1n;
  const drawn =
    length > MOST_DRAWN
      ? [from, from + 1n, from + 2n, null, through]
      : Array.from({ length: Number(length) }, (_, index) => from + BigInt(index));

  function car(point) {
    if (point === null) return h("li.gap", icon("dots"));
    const role = point < keptFrom ? "dropped" : point === from ? "failed" : "held";
    return h("li", { class: role }, h("b", `${unit === "version" ? "v" : "@"}${point}`), h("small", role));
  }
  return h("ol.lane", { "aria-label": "Held range" }, drawn.map(car));
}
