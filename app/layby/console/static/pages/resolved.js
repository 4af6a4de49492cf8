import { h } from "../lib/dom.js";
import { relative } from "../lib/format.js";
import { live } from "../lib/live.js";
import { badge, ENDINGS } from "../parts/badges.js";
import { filterBar, filterOf } from "../parts/filters.js";
import { heading } from "../parts/layout.js";
import { empty, loaded } from "../parts/states.js";
import { clipped, PAGE_SIZE, pager, refCell, table } from "../parts/table.js";

const COLUMNS = [
  { name: "Aggregate", class: "lead w-ref", cell: refCell },
  { name: "Ending", class: "w-status bare", cell: (item) => badge(ENDINGS[item.how]) },
  {
    name: "By",
    class: "w-name",
    cell: (item) => (item.how === "handled" ? h("span.muted", "a retry") : clipped(item.actor)),
  },
  { name: "Note", class: "wide", cell: (item) => item.note && clipped(item.note) },
  { name: "Resolved", class: "figure w-time", cell: (item) => relative(item.resolved_at) },
];

export function resolvedPage({ query }) {
  const filter = filterOf(query);
  const feed = live("resolved", { ...filter, limit: PAGE_SIZE, cursor: query.cursor });
  const list = (page) =>
    page.items.length
      ? [table(COLUMNS, page.items, (item) => item.id), pager(page)]
      : empty("Nothing found", "A resolved entry is listed here for as long as its history is kept.");
  return [
    heading({ title: "Resolved", text: "Entries that have left, newest first, and how each one ended." }),
    filterBar(filter, ["subscription", "tenant", "aggregate_id"]),
    h("section.card", loaded(feed, list)),
  ];
}
