import { h } from "../lib/dom.js";
import { varied } from "../lib/route.js";
import { icon } from "./icons.js";

const LONG_TITLE = 48;

export const heading = ({ title, above, text, actions }) =>
  h(
    "header.heading",
    h(
      "div",
      above && h("p.above", above),
      h("h1", { class: title.length > LONG_TITLE && "long" }, title),
      text && h("p.muted", text),
    ),
    h(".actions", actions),
  );

export const card = (title, aside, ...body) =>
  h("section.card", { "aria-label": title }, h("header", h("h2", title), aside), body);

export const facts = (pairs) =>
  h(
    "dl.facts",
    pairs.filter(Boolean).map(([name, value]) => h("div", h("dt", name), h("dd", value))),
  );

export const stat = (label, value, look) =>
  h(".stat", h("dt", look && h("i.swatch", { class: look }), label), h("dd", value));

export const button = (label, picture, onclick, props) =>
  h("button", { type: "button", onclick, ...props }, picture && icon(picture), label);

/** Links that set one parameter of the URL, from `{ value: label }`. */
export function tabs(label, parameter, choices, chosen = "") {
  const tab = ([value, text]) =>
    h("a", { href: varied({ [parameter]: value }), "aria-current": value === chosen && "true" }, text);
  return h("nav.tabs", { "aria-label": label }, Object.entries(choices).map(tab));
}

/** A thin bar, filled from 0 to 1. */
export const meter = (share) => h(".meter.thin", h("i", { vars: { share } }));
