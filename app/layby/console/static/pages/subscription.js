import { editSettings } from "../dialogs/settings.js";
import { path } from "../lib/api.js";
import { h } from "../lib/dom.js";
import { counted, duration, number, relative } from "../lib/format.js";
import { live, liveList } from "../lib/live.js";
import { href } from "../lib/route.js";
import { mayForAllTenants } from "../lib/session.js";
import { standing } from "../parts/badges.js";
import { activityCard } from "../parts/chart.js";
import { button, card, facts, heading } from "../parts/layout.js";
import { specFacts } from "../parts/spec.js";
import { loaded, notice } from "../parts/states.js";
import { pauseButton, stateCounts } from "../parts/summary.js";
import { table } from "../parts/table.js";

export function subscriptionPage({ id: name, query }) {
  return loaded(live(path`subscriptions/${name}`), (subscription) => {
    const summary = live("summary", { subscription: name }).data?.items[0];
    return [
      heading({
        above: h("a", { href: href("subscriptions") }, "Subscriptions"),
        title: name,
        actions: [
          h("a.button", { href: href("causes", { subscription: name }) }, "Causes"),
          pauseButton(name, subscription.paused),
          mayForAllTenants("administer") &&
            button("Edit settings", "sliders", () => editSettings(subscription)),
        ],
      }),
      h(
        ".badges.roomy",
        standing({ ...subscription, has_endpoint: subscription.endpoints.length > 0 }),
        summary && stateCounts(summary),
      ),
      subscription.open_breakers.map(breakerNotice),
      h(
        ".split",
        h(".stack", activityCard(query.range, name), timetable(subscription), partitions(name)),
        h(
          ".stack",
          card("Endpoints", null, endpoints(subscription.endpoints)),
          card("Retry spec", null, facts(specFacts(subscription.retry_spec))),
          card("Calls", null, facts(callFacts(subscription))),
        ),
      ),
    ];
  });
}

const breakerNotice = ({ endpoint, since, reason, probe_after }) =>
  notice(
    "warn",
    h("strong", endpoint),
    " went down ",
    relative(since),
    `: ${reason} Next probe: `,
    relative(probe_after),
    ".",
  );

const endpoints = (urls) =>
  urls.length
    ? h(
        "ul.padded.stack.code",
        urls.map((url) => h("li", url)),
      )
    : h("p.padded.muted", "None, so nothing is retried until an admin adds one.");

function callFacts({ hedging, breaker, ...rest }) {
  const when = hedging.delay_ms < 0 ? "a failure" : duration(hedging.delay_ms);
  return [
    ["Timeout", duration(rest.timeout_ms)],
    ["Retries at once", number(rest.max_in_flight)],
    ["Rate", rest.rate_per_second ? `${rest.rate_per_second} a second` : "no limit"],
    [
      "Hedging",
      hedging.max_hedged_attempts ? `${counted(hedging.max_hedged_attempts, "hedge")}, after ${when}` : "off",
    ],
    ["Breaker", breaker ? `after ${counted(breaker.failures, "failure")}` : "off"],
    ["Notifies", rest.notify_url ?? "nobody"],
    ["Source retention", rest.source_retention_ms ? duration(rest.source_retention_ms) : "unknown"],
  ];
}

function timetable({ timetable: rows, retry_spec }) {
  const bar = (row) =>
    h(".meter.thin", h("i", { vars: { share: row.wait_ms / (rows.at(-1).wait_ms || 1) } }));
  const columns = [
    { name: "Retry", class: "w-count", cell: (row) => row.retry },
    { name: "Waits", class: "figure", cell: (row) => duration(row.wait_ms) },
    { name: "", class: "ornament", cell: bar },
    { name: "After the failure", class: "figure", cell: (row) => duration(row.after_failure_ms) },
  ];
  const partial = rows.length < retry_spec.max_retries;
  return card(
    "Timetable",
    h("span.muted", partial ? `the first ${rows.length} retries` : "if every retry fails"),
    rows.length
      ? h(
          ".compact",
          table(columns, rows, (row) => row.retry),
        )
      : h("p.padded.muted", "Automatic retries are off."),
  );
}

function partitions(subscription) {
  const columns = [
    { name: "Partition", class: "w-time", cell: (row) => row.partition },
    { name: "Owner", cell: (row) => row.owner ?? h("b", "nobody") },
    {
      name: "Entries",
      class: "figure w-time",
      cell: ({ partition, entries }) =>
        h("a", { href: href("entries", { subscription, partition }) }, number(entries)),
    },
  ];
  const list = (rows) =>
    rows.length
      ? h(
          ".compact",
          table(columns, rows, (row) => row.partition),
        )
      : h("p.padded.muted", "None has entries.");
  const feed = liveList(path`subscriptions/${subscription}/partitions`);
  return card("Partitions", h("a", { href: href("nodes") }, "Nodes"), loaded(feed, list));
}
