// An admin's form for a subscription. It sends only what was edited, so it resets nothing that it doesn't know.

import { change, get, path } from "../lib/api.js";
import { h } from "../lib/dom.js";
import { openDialog } from "../parts/dialog.js";
import { group, noteField } from "../parts/fields.js";
import { Changed, differences } from "../parts/refusals.js";
import { described, edits, inputs } from "../parts/settings.js";
import { SETTINGS, SUBSCRIPTION } from "../parts/subscription-settings.js";
import { toast } from "../parts/toast.js";
import { newSecret, secretBox } from "./secret.js";

const CHANGED =
  "Nothing was saved: somebody has changed these settings meanwhile. The form is as you left it. " +
  "Saving again sets only the fields that you edited.";

export function editSettings(opened) {
  const address = path`subscriptions/${opened.name}`;
  // One that only a park has made gets its secret here, and hedges only after a failure.
  let secret = opened.has_secret ? null : newSecret();
  const start = secret ? { ...opened, hedging: { ...opened.hedging, delay_ms: -1 } } : opened;
  let [seen, sent] = [opened, false];

  const view = () => ({
    title: `Settings of ${opened.name}`,
    body: [
      Object.entries(SUBSCRIPTION).map(([legend, settings]) => group(legend, inputs(settings, start))),
      secret && h("fieldset", h("legend", "Signing secret"), secretBox(secret)),
      noteField(),
    ],
    confirm: "Save",
  });

  async function requireAsSeen(values) {
    const [before, latest] = [seen, await get(address)];
    // After an answer that was lost, what has changed is this form's own doing.
    const agrees = !Object.keys(edits(SETTINGS, latest, values)).length;
    const changes = agrees ? [] : differences(described(SETTINGS, before), described(SETTINGS, latest));
    seen = latest;
    if (secret && latest.has_secret && !sent) {
      changes.push(["Signing secret", "none", "set, so the one that was shown here is not used"]);
      secret = null;
    }
    if (changes.length) throw new Changed(CHANGED, changes);
  }

  openDialog(view, async (values) => {
    const edited = edits(SETTINGS, opened, values);
    if (edited.breaker && !values["breaker.failures"]) edited.breaker = null;
    await requireAsSeen(values);
    sent = true;
    await change("PATCH", address, { ...edited, secret, note: values.note || null }, seen.etag);
    toast("Settings saved.");
  });
}
