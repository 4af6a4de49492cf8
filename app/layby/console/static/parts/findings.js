// Is anything wrong? One sentence, then what to look at.

import { h } from "../lib/dom.js";
import { counted, duration, entries, sum } from "../lib/format.js";
import { href } from "../lib/route.js";
import { STATES, STUCK } from "./badges.js";
import { icon } from "./icons.js";

const LATE_MS = 60_000;
const MOST_NAMED = 2;
const ADVICE = {
  exhausted: "out of retries",
  expired: "gone from the source",
  unrecoverable: "marked unrecoverable",
  no_endpoint: "with no endpoint to call",
};

export function verdict(summaries, nodes) {
  const inState = (state) => sum(summaries, (each) => each.states[state]);
  const [total, stuck] = [sum(summaries, (each) => each.total), sum(STUCK, inState)];
  const ownerless = nodes && !nodes.some((node) => node.shards.length > 0);
  const down = summaries.filter((each) => each.open_breakers.length > 0);
  const paused = summaries.filter((each) => each.paused);
  const late = summaries.filter(
    (each) => !each.paused && each.has_endpoint && each.longest_overdue_ms > LATE_MS,
  );

  const findings = [
    ownerless && finding("bad", "alert", "No owner node is running", href("nodes")),
    about(down, "bad", "bolt", "an endpoint down"),
    STUCK.filter(inState).map((state) =>
      finding(
        "bad",
        STATES[state].icon,
        `${entries(inState(state))} ${ADVICE[state]}`,
        href("causes", { state }),
      ),
    ),
    about(late, "warn", "bell", `retries over ${duration(LATE_MS)} late`),
    about(paused, "warn", "pause", "paused"),
  ];
  const [tone, headline] = [
    [ownerless, "bad", "Nothing is being retried"],
    [stuck, "bad", `${entries(stuck)} ${stuck === 1 ? "needs" : "need"} a person`],
    [down.length, "bad", "An endpoint is down"],
    [late.length, "warn", "Retries are running late"],
    [inState("paused"), "warn", `${entries(inState("paused"))} waiting on a pause`],
    [total, "good", `${entries(total)} parked, and retrying unaided`],
    [true, "good", "All clear: nothing is parked"],
  ]
    .find(([holds]) => holds)
    .slice(1);
  return h(
    ".verdict",
    h("span.sign", { class: tone }, icon(tone === "good" ? "check" : "alert")),
    h("div", h("h1", headline), h("ul.findings", findings)),
  );
}

const finding = (tone, picture, text, to) =>
  h("li", h("a", { class: tone, href: to }, icon(picture), h("span", text)));

function about(found, tone, picture, trouble) {
  if (found.length > MOST_NAMED) {
    return finding(
      tone,
      picture,
      `${counted(found.length, "subscription")}: ${trouble}`,
      href("subscriptions"),
    );
  }
  return found.map(({ subscription: name }) =>
    finding(tone, picture, `${name}: ${trouble}`, href(`subscriptions/${name}`)),
  );
}
