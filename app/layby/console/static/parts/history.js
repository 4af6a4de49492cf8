// Who did what to an entry, newest first.

import { h } from "../lib/dom.js";
import { absolute, range } from "../lib/format.js";
import { href, varied } from "../lib/route.js";
import { attemptsChart } from "./attempts.js";
import { icon } from "./icons.js";
import { card } from "./layout.js";
import { loaded } from "./states.js";
import { specFacts } from "./spec.js";
import { clipped } from "./table.js";

const LATEST = 30;
const REQUESTS = { retry: "Retry", skip: "Skip of everything", skip_event: "Skip of one event" };
const OUTCOMES = {
  handled: ["check", "good", "succeeded"],
  failed: ["cross", "bad", "failed"],
  expired: ["hourglass", "bad", "found the event gone from its source"],
  superseded: ["next", "calm", "was overtaken by a change"],
  abandoned: ["stop", "calm", "was abandoned when its node stopped"],
};

/** Each kind as `[icon, tone, headline, detail]`. */
const KINDS = {
  parked: (item) => ["park", "warn", `Parked at ${range(item)}`],
  moved: (item) => ["park", "warn", `Parked again, earlier: ${range(item)}`],
  reparked: (item) => ["park", "warn", `Reparked to ${range(item)}`],
  requested: (item) => ["next", "busy", `${REQUESTS[item.request]} requested`],
  withdrawn: (item) => ["ban", "calm", `${REQUESTS[item.request]} withdrawn`, item.why],
  marked: (item) => ["flag", "calm", `Marked ${item.recoverable}`],
  spec_changed: ({ retry_spec: spec }) =>
    spec
      ? [
          "sliders",
          "calm",
          "Retry spec changed",
          specFacts(spec)
            .filter(Boolean)
            .map((fact) => fact.join(": "))
            .join(" · "),
        ]
      : ["sliders", "calm", "Back on the subscription's retry spec"],
  skipped: () => ["skip", "warn", "Skipped"],
  resolved: (item) => ["check", "good", `Resolved as ${item.how}`],
  retried(item) {
    const [picture, tone, ending] = OUTCOMES[item.outcome];
    return [picture, tone, `${item.requested ? "Requested" : "Automatic"} retry of ${range(item)} ${ending}`];
  },
};

export function historyCard(feed, whole) {
  const list = (items) => {
    const lines = items.map(line).reverse();
    if (whole || lines.length <= LATEST) return h("ol.history", lines);
    const more = h("a.button", { href: varied({ history: "all" }) }, `Show all ${lines.length}`);
    return [h("ol.history", lines.slice(0, LATEST)), h(".pager", more)];
  };
  return card("History", h("span.muted", "newest first"), loaded(feed, list));
}

function line(item, index) {
  const [picture, tone, headline, detail] = KINDS[item.kind]?.(item) ?? ["dots", "calm", item.kind];
  return h(
    "li",
    { key: index },
    h("span.marker", { class: tone }, icon(picture)),
    h(
      "div",
      h(
        "p.headline",
        h("span", h("strong", headline), item.actor !== "owner" && [" by ", h("b", item.actor)]),
        absolute(item.at),
      ),
      item.bulk_id &&
        h("p", h("a", { href: href(`operations/${item.bulk_id}`) }, "Part of a bulk operation")),
      item.dropped && h("p", `Dropped ${range(item.dropped)}.`),
      detail && h("p.muted", detail),
      item.reason && h("p.muted", clipped(item.reason, "code")),
      item.note && h("blockquote", item.note),
      item.attempts?.length > 0 && attemptsChart(item.attempts),
    ),
  );
}
