// Form fields. Their limits are the API's, which names the field when it refuses one.

import { h } from "../lib/dom.js";
import { UNITS } from "../lib/format.js";

export const field = (label, control, hint) =>
  h("label.field", h("span", label), control, hint && h("small", hint));

export const textField = (label, name, value, { hint, ...props } = {}) =>
  field(label, h("input", { name, value, autocomplete: "off", ...props }), hint);

export const numberField = (label, name, value, props) =>
  textField(label, name, value, { type: "number", step: "any", ...props });

export const noteField = (required = false) =>
  textField("Note", "note", "", {
    required,
    placeholder: required ? "Why, for the history" : "Optional, for the history",
  });

export const options = (pairs, chosen) =>
  pairs.map(([value, label]) => h("option", { key: value, value, selected: value === chosen }, label));

export const choice = (name, value, checked, label, text) =>
  h(
    "label.choice",
    h("input", { type: "radio", name, value, checked, required: true }),
    h("span", h("strong", label), h("small", text)),
  );

export const group = (legend, ...fields) => h("fieldset", h("legend", legend), h(".fields", fields));

export function durationField(label, name, ms, { hint, ...props } = {}) {
  const units = Object.keys(UNITS);
  const unit = ms ? units.find((each) => ms % UNITS[each] === 0) : "s";
  const value = ms == null ? "" : ms / UNITS[unit];
  const amount = h("input", { type: "number", step: "any", name, value, ...props });
  const picker = h(
    "select",
    { name: `${name}.unit`, "aria-label": `Unit of ${label.toLowerCase()}` },
    options(
      units.map((each) => [each, each]),
      unit,
    ),
  );
  return field(label, h("span.joined", amount, picker), hint);
}

export const numberOf = (values, name) => (values[name] ? Number(values[name]) : null);

export const durationOf = (values, name) =>
  values[name] ? Math.round(values[name] * UNITS[values[`${name}.unit`]]) : null;
