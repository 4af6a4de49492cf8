// Changes to one entry. Each is made against the revision that its dialog shows.

import { change, get, path } from "../lib/api.js";
import { h } from "../lib/dom.js";
import { bounds, points, range } from "../lib/format.js";
import { STATES } from "../parts/badges.js";
import { openDialog } from "../parts/dialog.js";
import { choice, noteField, textField } from "../parts/fields.js";
import { lane } from "../parts/lane.js";
import { specFields, specOf } from "../parts/spec.js";
import { notice } from "../parts/states.js";
import { toast } from "../parts/toast.js";
import { markChoices } from "./choices.js";

/** `request(entry, values)` gives `[method, route, body]`. */
function entryDialog(done, view, request) {
  return (entry) => {
    const address = path`entries/${entry.id}`;

    async function submit(values) {
      const [method, route, fields] = request(entry, values);
      const body = fields && { ...fields, note: values.note || null };
      try {
        await change(method, `${address}/${route}`, body, entry.revision);
      } catch (error) {
        if (error.status === 404)
          return toast("Nothing was done: the entry has resolved meanwhile.", "alert");
        if (error.status !== 412) throw error;
        entry = await get(address);
        throw new Error(
          "Nothing was done, because the entry changed while you were looking. It now holds " +
            `${range(entry)}, and its state is ${STATES[entry.state].label.toLowerCase()}. ${entry.explanation}`,
        );
      }
      toast(done);
    }
    openDialog((values) => view(entry, values), submit);
  };
}

export const retryEntry = entryDialog(
  "Retry requested.",
  (entry) => ({
    title: "Retry now",
    body: [
      h("p", `Asks ${entry.subscription} to replay ${range(entry)}. It spends no automatic retry.`),
      noteField(),
    ],
    confirm: "Retry",
  }),
  () => ["POST", "retry", {}],
);

export const skipEntry = entryDialog(
  "Skip requested.",
  (entry, values) => {
    const { unit, from, through } = bounds(entry);
    const first = points({ unit, from, through: from });
    const expired = entry.state === "expired";
    const alone = from === through && !expired;
    const scope = values.scope ?? (expired ? "all" : "event");
    const rest = from < through ? `, then retries ${points({ unit, from: from + 1n, through })}` : "";
    return {
      title: "Skip",
      body: [
        lane(entry, (scope === "all" ? through : from) + 1n),
        !expired && choice("scope", "event", true, "Only the failing event", `Drops ${first}${rest}.`),
        !alone &&
          choice(
            "scope",
            "all",
            expired,
            "Everything",
            `Drops ${range(entry)}, and any event held before the skip is taken.`,
          ),
        noteField(),
        notice("warn", `${entry.subscription} will never handle what is dropped. History keeps the record.`),
      ],
      confirm: `Drop ${scope === "all" ? range(entry) : first}`,
      danger: true,
    };
  },
  (_entry, { scope }) => ["POST", "skip", { scope }],
);

export const markEntry = entryDialog(
  "Marked.",
  (entry) => ({ title: "Mark", body: [markChoices(entry.recoverable), noteField()], confirm: "Mark" }),
  (_entry, { recoverable }) => ["POST", "mark", { recoverable }],
);

export const changeSpec = entryDialog(
  "Retry spec changed.",
  (entry, { source }) => ({
    title: "Change the retry spec",
    body: [
      entry.retry_spec && [
        choice("source", "own", true, "Its own spec", "For this entry alone."),
        choice("source", "subscription", false, "The subscription's", `Follows ${entry.subscription} again.`),
      ],
      source !== "subscription" && [h(".fields", specFields(entry.spec_in_force)), noteField()],
    ],
    confirm: "Save",
  }),
  (_entry, values) =>
    values.source === "subscription" ? ["DELETE", "retry-spec"] : ["PUT", "retry-spec", specOf(values)],
);

export const reparkEntry = entryDialog(
  "Reparked.",
  (entry, values) => {
    const { unit, from, through } = bounds(entry);
    const to = /^\d+$/.test(values.to?.trim()) ? BigInt(values.to) : from;
    const drops = to > from && to <= through;
    return {
      title: "Repark",
      body: [
        h("p", "Moves the point that retries start from: back to replay more, or forward to drop events."),
        lane(entry, drops ? to : 0n),
        textField(`Start at ${unit}`, "to", String(from), { required: true, inputmode: "numeric" }),
        textField("New reason", "reason", "", { placeholder: "Optional", hint: "The stack trace is cleared." }),
        noteField(),
        drops && notice("warn", `This drops ${points({ unit, from, through: to - 1n })}.`),
      ],
      confirm: "Repark",
      danger: drops,
    };
  },
  (entry, { to, reason }) => {
    const point = { from_version: entry.from_version, [`from_${bounds(entry).unit}`]: to.trim() };
    const present = entry.state === "expired" ? null : entry.reason; // that one would keep it expired
    return ["POST", "repark", { ...point, reason: reason || present }];
  },
);
