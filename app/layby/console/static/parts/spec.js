// A retry spec, as facts and as a form.

import { duration } from "../lib/format.js";
import { durationField, durationOf, numberField, numberOf } from "./fields.js";

export const specFacts = (spec) => [
  ["Automatic retries", spec.max_retries ? `up to ${spec.max_retries}` : "off"],
  ["First backoff", duration(spec.min_backoff_ms)],
  ["Longest backoff", spec.max_backoff_ms === null ? "no limit" : duration(spec.max_backoff_ms)],
  ["Claim lasts", duration(spec.claim_ttl_ms)],
  spec.jitter > 0 && ["Jitter", `up to ${Math.round(spec.jitter * 100)}%`],
];

export function specFields(spec) {
  const given = spec ? { required: true } : { placeholder: "unchanged" };
  return [
    numberField("Automatic retries", "max_retries", spec?.max_retries, given),
    durationField("First backoff", "min_backoff_ms", spec?.min_backoff_ms, given),
    durationField(
      "Longest backoff",
      "max_backoff_ms",
      spec?.max_backoff_ms,
      spec ? { placeholder: "no limit" } : given,
    ),
    durationField("Claim lasts", "claim_ttl_ms", spec?.claim_ttl_ms, given),
    numberField("Jitter, 0 to 1", "jitter", spec?.jitter, given),
  ];
}

export const specOf = (values) => ({
  max_retries: numberOf(values, "max_retries"),
  min_backoff_ms: durationOf(values, "min_backoff_ms"),
  max_backoff_ms: durationOf(values, "max_backoff_ms"),
  claim_ttl_ms: durationOf(values, "claim_ttl_ms"),
  jitter: numberOf(values, "jitter"),
});
