// An admin's form for a subscription. The API replaces every setting at once, so all are here.

import { change, get, path } from "../lib/api.js";
import { h } from "../lib/dom.js";
import { openDialog } from "../parts/dialog.js";
import {
  durationField,
  durationOf,
  field,
  group,
  numberField,
  numberOf,
  textField,
} from "../parts/fields.js";
import { specFields, specOf } from "../parts/spec.js";
import { toast } from "../parts/toast.js";

const REQUIRED = { required: true };

export function editSettings(subscription) {
  const address = path`subscriptions/${subscription.name}`;
  const view = () => ({
    title: `Settings of ${subscription.name}`,
    body: form(subscription),
    confirm: "Save",
  });

  openDialog(view, async (values) => {
    const latest = await get(address);
    const settings = settingsOf(values);
    if (
      Object.keys(settings).some(
        (name) => JSON.stringify(latest[name]) !== JSON.stringify(subscription[name]),
      )
    ) {
      subscription = latest;
      throw new Error(
        "Nothing was saved, because the settings changed while you were editing. The form now has those changes.",
      );
    }
    const { secret } = await change("PUT", address, settings);
    toast("Settings saved.");
    if (secret) showSecret(secret);
  });
}

function form({ endpoints, retry_spec, hedging, breaker, ...rest }) {
  return [
    field(
      "Endpoints, one a line",
      h("textarea.code", { name: "endpoints", rows: 3, value: endpoints.join("\n") }),
    ),
    group("Retries", specFields(retry_spec)),
    group(
      "Calls",
      durationField("Timeout", "timeout_ms", rest.timeout_ms, REQUIRED),
      numberField("Retries at once", "max_in_flight", rest.max_in_flight, REQUIRED),
      numberField("Calls a second", "rate_per_second", rest.rate_per_second, { placeholder: "no limit" }),
    ),
    group(
      "Hedging",
      numberField("Hedges a retry", "max_hedged_attempts", hedging.max_hedged_attempts, REQUIRED),
      durationField("Hedge after", "delay_ms", hedging.delay_ms < 0 ? null : hedging.delay_ms, {
        placeholder: "a failure",
      }),
      numberField("Budget ratio", "budget_ratio", hedging.budget_ratio, REQUIRED),
    ),
    group(
      "Breaker",
      numberField("Failures to open", "failures", breaker?.failures, { placeholder: "off" }),
      durationField("First cooldown", "cooldown_ms", breaker?.cooldown_ms),
      durationField("Longest cooldown", "max_cooldown_ms", breaker?.max_cooldown_ms),
    ),
    group(
      "Notifications",
      textField("Notify URL", "notify_url", rest.notify_url, { placeholder: "none" }),
      durationField("Source retention", "source_retention_ms", rest.source_retention_ms, {
        placeholder: "unknown",
      }),
    ),
  ];
}

function settingsOf(values) {
  const [count, ms] = [(name) => numberOf(values, name), (name) => durationOf(values, name)];
  const breaker = {
    failures: count("failures"),
    cooldown_ms: ms("cooldown_ms"),
    max_cooldown_ms: ms("max_cooldown_ms"),
  };
  return {
    endpoints: values.endpoints.split("\n").filter((line) => line.trim()),
    retry_spec: specOf(values),
    timeout_ms: ms("timeout_ms"),
    max_in_flight: count("max_in_flight"),
    rate_per_second: count("rate_per_second"),
    hedging: {
      max_hedged_attempts: count("max_hedged_attempts"),
      delay_ms: ms("delay_ms") ?? -1,
      budget_ratio: count("budget_ratio"),
    },
    breaker: breaker.failures === null ? null : breaker,
    notify_url: values.notify_url.trim() || null,
    source_retention_ms: ms("source_retention_ms"),
  };
}

function showSecret(secret) {
  openDialog(() => ({
    title: "The signing secret",
    body: [h("p", "The subscriber checks Layby's calls with it. It is shown this once."), h("pre", secret)],
  }));
}
