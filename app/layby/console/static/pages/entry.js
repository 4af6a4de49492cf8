import { changeSpec, markEntry, reparkEntry, retryEntry, skipEntry } from "../dialogs/entry.js";
import { path } from "../lib/api.js";
import { h } from "../lib/dom.js";
import { absolute, capitalized, range, relative } from "../lib/format.js";
import { live, liveList, OFTEN, SELDOM } from "../lib/live.js";
import { href } from "../lib/route.js";
import { may } from "../lib/session.js";
import { badge, ENDINGS, STATES } from "../parts/badges.js";
import { historyCard } from "../parts/history.js";
import { lane } from "../parts/lane.js";
import { button, card, facts, heading } from "../parts/layout.js";
import { specFacts } from "../parts/spec.js";
import { empty, loaded } from "../parts/states.js";

export function entryPage({ id, query }) {
  // History outlives the entry, so it is asked first whether there is still one to read.
  const past = liveList(path`entries/${id}/history`, {}, OFTEN);
  const history = historyCard(past, query.history);
  if (!past.data && !past.error) return loaded(past);
  if (past.data?.at(-1)?.kind !== "resolved") {
    const feed = live(path`entries/${id}`, {}, OFTEN);
    if (feed.error?.status !== 404) return loaded(feed, (entry) => parked(entry, history));
  }
  const ending = live("resolved", { entry_id: id }, SELDOM);
  const unknown = empty(
    "No such entry",
    "The link is wrong, its history has been pruned, or your token can't see it.",
  );
  if (ending.error?.status === 404) return unknown;
  return loaded(ending, ({ items: [entry] }) => (entry ? resolved(entry, history) : unknown));
}

function parked(entry, history) {
  const sameCause = h("a", { href: href("entries", { cause: entry.cause }) }, "Others with this cause");
  const metadata = Object.entries(entry.metadata).map(([name, value]) => [
    name,
    typeof value === "string" ? value : JSON.stringify(value),
  ]);
  return [
    title(entry, may("operate") && actions(entry)),
    why(STATES[entry.state], entry.explanation),
    h(
      ".split",
      h(
        ".stack",
        card("Held range", h("span.muted", capitalized(range(entry))), h(".padded", lane(entry))),
        card(
          "Failure",
          sameCause,
          h("p.reason.code", { tabindex: 0 }, entry.reason || "No reason given"),
          entry.detail && h("pre", { tabindex: 0, "aria-label": "Stack trace" }, entry.detail),
        ),
        history,
      ),
      h(
        ".stack",
        card("Details", null, facts([...identity(entry), ...standing(entry)])),
        card("Coming retries", null, timetable(entry)),
        card(
          "Retry spec",
          h("span.muted", entry.retry_spec ? "its own" : "the subscription's"),
          facts(specFacts(entry.spec_in_force)),
        ),
        metadata.length > 0 && card("Metadata", null, facts(metadata)),
      ),
    ),
  ];
}

function resolved(entry, history) {
  const how = entry.how === "handled" ? `${entry.subscription} handled it` : `${entry.actor} skipped it`;
  const { subscription, ref } = entry;
  const again = href("entries", {
    subscription,
    context: ref.context,
    aggregate: ref.aggregate,
    tenant: ref.tenant,
    aggregate_id: ref.id,
  });
  return [
    title(entry, h("a.button", { href: again }, "Is it parked again?")),
    why(ENDINGS[entry.how], ["This entry is resolved: ", how, " (", relative(entry.resolved_at), ")."]),
    h(
      ".split",
      history,
      card("Details", null, facts([...identity(entry), ["Resolved", absolute(entry.resolved_at)]])),
    ),
  ];
}

const title = ({ subscription, ref }, actions) =>
  heading({
    above: [h("a", { href: href("entries", { subscription }) }, subscription), ` / ${ref.aggregate}`],
    title: ref.id,
    actions,
  });

const why = (look, sentence) =>
  h("section.why", { class: look.tone, "aria-label": "Status" }, badge(look), h("p", sentence));

const actions = (entry) => [
  entry.state !== "expired" && button("Retry now", "retry", () => retryEntry(entry), { class: "primary" }),
  button("Skip", "skip", () => skipEntry(entry)),
  button("Mark", "flag", () => markEntry(entry)),
  button("Change spec", "sliders", () => changeSpec(entry)),
  button("Repark", "park", () => reparkEntry(entry)),
];

const identity = ({ subscription, ref }) => [
  ["Subscription", h("a", { href: href(`subscriptions/${subscription}`) }, subscription)],
  ["Tenant", ref.tenant],
  ["Context", ref.context],
];

const standing = (entry) => [
  ["Partition", entry.partition],
  ["Parked", relative(entry.parked_at)],
  ["Last failed", relative(entry.failed_at)],
  ["Retries used", `${entry.retries} of ${entry.spec_in_force.max_retries}`],
  ["Mark", entry.recoverable],
  ["Revision", entry.revision],
];

function timetable({ timetable: times, retries, state }) {
  if (!times.length) return h("p.padded.muted", "No automatic retry is coming.");
  const waiting = ["paused", "no_endpoint"].includes(state);
  return [
    h("p.padded.sub", waiting ? "At the earliest, once the subscription takes calls." : "If each one fails."),
    facts(times.map((at, index) => [`Retry ${retries + index + 1}`, relative(at)])),
  ];
}
