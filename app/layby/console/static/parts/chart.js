// Parked above the line and resolved below it, so the two differ by more than colour.

import { h } from "../lib/dom.js";
import { clock, duration, number, sum } from "../lib/format.js";
import { live, SELDOM } from "../lib/live.js";
import { card, tabs } from "./layout.js";
import { loaded } from "./states.js";

const STEPS = 60;
const RANGES = {
  "5m": { label: "5 min", step: 5000 },
  "1h": { label: "1 h", step: 60_000 },
  "24h": { label: "24 h", step: 1_440_000 },
  "7d": { label: "7 d", step: 10_080_000 },
};

export function activityCard(wanted, subscription) {
  const chosen = Object.hasOwn(RANGES, wanted) ? wanted : "1h";
  const { step } = RANGES[chosen];
  const feed = live("activity", { subscription, step_ms: step, steps: STEPS }, Math.min(step / 2, SELDOM));
  const labels = Object.fromEntries(Object.entries(RANGES).map(([name, { label }]) => [name, label]));
  return card(
    "Parked and resolved",
    tabs("Time range", "range", labels, chosen),
    loaded(feed, ({ items }) => chart(items, step)),
  );
}

function chart(items, step) {
  const [parked, resolved] = ["parked", "resolved"].map((name) => number(sum(items, (item) => item[name])));
  const top = roundUp(Math.max(1, ...items.flatMap((item) => [item.parked, item.resolved])));
  const bar = (look, count) => h("i", { class: count > 0 && look, vars: { share: count / top } });
  const column = (item) =>
    h(
      ".column",
      bar("up", item.parked),
      bar("down", item.resolved),
      h("span.tip", `${clock(item.at)} · ${number(item.parked)} parked, ${number(item.resolved)} resolved`),
    );
  return h(
    "figure.chart",
    h(
      "figcaption",
      h("span", h("b.up", "▲"), h("strong", parked), " parked"),
      h("span", h("b.down", "▼"), h("strong", resolved), " resolved"),
      h("span.muted", `each bar is ${duration(step)}`),
    ),
    h(
      ".scale",
      { "aria-hidden": "true" },
      [top, 0, top].map((value) => h("span", number(value))),
    ),
    h(".plot", { role: "img", "aria-label": `${parked} parked and ${resolved} resolved` }, items.map(column)),
    h(".axis", h("span", clock(items[0].at)), h("span", clock(items[STEPS / 2].at)), h("span", "now")),
  );
}

function roundUp(value) {
  const half = Math.max(1, 10 ** Math.floor(Math.log10(value)) / 2);
  return Math.ceil(value / half) * half;
}
