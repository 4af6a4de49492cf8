// What can be done to many entries: each action's form, and the fields that it sends.

import { h } from "../lib/dom.js";
import { specFields, specOf } from "../parts/spec.js";
import { notice } from "../parts/states.js";
import { markChoices, skipChoices } from "./choices.js";

export const ACTIONS = {
  retry: { label: "Retry", icon: "retry", form: () => null, fields: () => ({}) },
  skip: {
    label: "Skip",
    icon: "skip",
    danger: true,
    form: () => [
      skipChoices(),
      notice("warn", "What is dropped is never handled. History keeps the record."),
    ],
    fields: ({ scope }) => ({ scope }),
  },
  mark: { label: "Mark", icon: "flag", form: markChoices, fields: ({ recoverable }) => ({ recoverable }) },
  retry_spec: {
    label: "Change spec",
    verb: "Change the spec of",
    icon: "sliders",
    form: () => h(".fields", specFields()),
    fields: (values) =>
      Object.fromEntries(Object.entries(specOf(values)).filter(([, value]) => value !== null)),
    incomplete: (values) => Object.values(specOf(values)).every((value) => value === null),
  },
};

export const verbOf = (action) => ACTIONS[action].verb ?? ACTIONS[action].label;
