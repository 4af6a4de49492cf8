// Acts on ticked entries one by one, each against the revision that was on screen.

import { change, path } from "../lib/api.js";
import { h } from "../lib/dom.js";
import { entries } from "../lib/format.js";
import { openDialog } from "../parts/dialog.js";
import { noteField } from "../parts/fields.js";
import { preview } from "../parts/preview.js";
import { toast } from "../parts/toast.js";
import { ACTIONS, verbOf } from "./actions.js";

const WHY = { 404: "It has resolved meanwhile.", 412: "It changed while you were looking." };

export function actOnSelected(action, items, onDone) {
  const { form, fields, danger, incomplete } = ACTIONS[action];
  const [method, route] = action === "retry_spec" ? ["PUT", "retry-spec"] : ["POST", action];
  const title = `${verbOf(action)} ${entries(items.length)}`;
  const [waiting, left] = [[...items], []]; // a second submit, after an error, goes on where this stopped

  async function submit(values, isOpen) {
    const body = { ...fields(values), note: values.note || null };
    for (; waiting.length; waiting.shift()) {
      if (!isOpen()) throw new Error(`Cancelled. Nothing was done to the last ${entries(waiting.length)}.`);
      const [entry] = waiting;
      try {
        await change(method, path`entries/${entry.id}/${route}`, body, entry.revision);
        onDone(entry);
      } catch (error) {
        const aboutThisEntry = [404, 409, 412].includes(error.status);
        if (!aboutThisEntry) throw error;
        left.push([entry, WHY[error.status] ?? error.message]);
      }
    }
    if (left.length) tellOf(left, items.length);
    else toast(`Asked for ${entries(items.length)}: ${ACTIONS[action].label.toLowerCase()}.`);
  }
  openDialog(
    (values) => ({
      title,
      body: [preview(items), form(), noteField(danger)],
      confirm: title,
      danger,
      disabled: incomplete?.(values),
    }),
    submit,
  );
}

function tellOf(left, total) {
  const row = ([entry, why]) => h("li", h("b", entry.ref.id), h("p.muted", why));
  openDialog(() => ({
    title: `Nothing was done to ${left.length} of ${entries(total)}`,
    body: h("ul.stack", left.map(row)),
  }));
}
