// Starts a bulk operation on all that match a filter, after a dry run.

import { change } from "../lib/api.js";
import { h, redraw } from "../lib/dom.js";
import { duration, entries, number } from "../lib/format.js";
import { go, href } from "../lib/route.js";
import { openDialog } from "../parts/dialog.js";
import { noteField, numberField, numberOf } from "../parts/fields.js";
import { describeFilter } from "../parts/filters.js";
import { preview } from "../parts/preview.js";
import { loaded, notice } from "../parts/states.js";
import { clipped } from "../parts/table.js";
import { ACTIONS, verbOf } from "./actions.js";

const CANARY = 5;

export function actOnMatching(action, filter, pattern) {
  const { form, fields, danger, incomplete } = ACTIONS[action];
  const worded = pattern ? { ...filter, cause: "as above" } : filter;
  const dryRun = {};
  // What matches doesn't depend on the action, and a retry needs no field that is still to be filled in.
  const look = () =>
    change("POST", "bulk", { action: "retry", filter, dry_run: true })
      .then(
        (data) => (dryRun.data = data),
        (error) => (dryRun.error = error),
      )
      .then(redraw);
  look();

  function view(values) {
    const total = dryRun.data?.total;
    const title = `${verbOf(action)} ${total === undefined ? "entries" : entries(total)}`;
    return {
      title,
      body: [
        h("div", pattern && clipped(pattern, "code"), h("p.sub", `Matching ${describeFilter(worded)}`)),
        dryRun.error ? notice("bad", dryRun.error.message) : loaded(dryRun, sample),
        form(),
        action === "retry" && pace(total, numberOf(values, "rate")),
        noteField(danger),
      ],
      confirm: title,
      danger,
      disabled: !total || incomplete?.(values),
    };
  }

  openDialog(view, async (values) => {
    const bulk = await change("POST", "bulk", {
      action,
      filter: { ...filter, parked_until: dryRun.data.at }, // nothing that was parked after the preview
      max_total: danger ? dryRun.data.total : null, // nor is anything dropped that has since come to match
      ...(action === "retry_spec" ? { retry_spec: fields(values) } : fields(values)),
      canary: numberOf(values, "canary"),
      rate_per_second: numberOf(values, "rate"),
      note: values.note || null,
    }).catch(async (error) => {
      if (error.status === 409) await look();
      throw error;
    });
    go(href(`operations/${bulk.id}`));
  });
}

function sample({ total, sample: items }) {
  if (!total) return h("p", "Nothing matches any more.");
  const more = total - items.length;
  return h("div", preview(items), more > 0 && h("p.sub", `and ${number(more)} more`));
}

function pace(total, rate) {
  const takes =
    total && rate > 0
      ? `At least ${duration((total / rate) * 1000)}.`
      : "The subscription's limits still apply.";
  return h(
    ".fields.pair",
    numberField("Canary", "canary", CANARY, {
      placeholder: "none",
      hint: "Tries this many, then widens. Stops if over half of a step fails.",
    }),
    numberField("Entries a second", "rate", "", { placeholder: "no limit", hint: takes }),
  );
}
