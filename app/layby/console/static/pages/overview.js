import { h } from "../lib/dom.js";
import { duration, number, sum } from "../lib/format.js";
import { live, liveList } from "../lib/live.js";
import { href } from "../lib/route.js";
import { STATES } from "../parts/badges.js";
import { activityCard } from "../parts/chart.js";
import { verdict } from "../parts/findings.js";
import { firstPark } from "../parts/first-park.js";
import { card, stat } from "../parts/layout.js";
import { operationsTable } from "../parts/progress.js";
import { empty, loaded } from "../parts/states.js";
import { summaryTable } from "../parts/summary.js";
import { reasonText } from "../parts/table.js";

const LARGEST = 5;

export function overviewPage({ query }) {
  return loaded(liveList("summary"), (summaries) => {
    if (!summaries.length) return firstPark();
    const running = live("bulk", { limit: 20 }).data?.items.filter((bulk) => bulk.state === "running") ?? [];
    return [
      h(".hero", verdict(summaries, liveList("nodes").data), totals(summaries)),
      running.length > 0 && card("Running now", null, operationsTable(running)),
      h(".split.even", activityCard(query.range), largestCauses()),
      card("Subscriptions", null, summaryTable(summaries)),
    ];
  });
}

function totals(summaries) {
  const moving = Object.keys(STATES).filter((state) => STATES[state].tone === "busy");
  const overdue = Math.max(...summaries.map((each) => each.longest_overdue_ms));
  return h(
    "dl.stats",
    stat("Parked", number(sum(summaries, (each) => each.total))),
    stat("Due or retrying", number(sum(summaries, (each) => sum(moving, (state) => each.states[state])))),
    stat("Longest overdue", overdue < 1000 ? "none" : duration(overdue, 1)),
  );
}

function largestCauses() {
  const list = ({ items }) => {
    const row = ({ cause, pattern, count }) =>
      h(
        "li",
        { key: cause },
        h("a", { href: href("entries", { cause }) }, reasonText(pattern), h("b", number(count))),
        h(".meter.thin", h("i", { vars: { share: count / items[0].count } })),
      );
    return items.length ? h("ol.ranking", items.map(row)) : empty("No causes", "Nothing is parked.");
  };
  const all = h("a", { href: href("causes") }, "All causes");
  return card("Largest causes", all, loaded(live("causes", { limit: LARGEST }), list));
}
