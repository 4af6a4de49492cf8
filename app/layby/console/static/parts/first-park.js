// What an empty Layby shows: how to park something.

import { h } from "../lib/dom.js";
import { button } from "./layout.js";
import { report } from "./toast.js";

export function firstPark() {
  const address = (route) => new URL(`v1/${route}`, location.href).href;
  const park = String.raw`curl ${address("entries")} \
  -H "Authorization: Bearer $LAYBY_TOKEN" \
  -d '{"subscription": "billing",
       "ref": {"aggregate": "order", "id": "o-17"},
       "from_version": 5,
       "reason": "TimeoutError: tax service"}'`;
  const register = String.raw`curl -X PUT ${address("subscriptions/billing")} \
  -H "Authorization: Bearer $LAYBY_TOKEN" \
  -d '{"endpoints": ["http://127.0.0.1:9000/layby"]}'`;
  return h(
    "section.first-park",
    h("h1", "Nothing is parked yet"),
    h("p.muted", "When a subscriber fails on an event, it parks that aggregate here and moves on. Try it:"),
    h(
      "ol",
      step("Park an aggregate", "Set LAYBY_TOKEN to the admin token. This page will notice by itself.", park),
      step(
        "Say where to call back",
        "Layby then asks that endpoint to replay it, on a doubling backoff.",
        register,
      ),
    ),
    h("p", h("a", { href: "docs" }, "API reference")),
  );
}

function step(title, text, command) {
  const copy = () => report(navigator.clipboard.writeText(command), "Copied.");
  return h(
    "li.card",
    h("header", h("div", h("h2", title), h("p.muted", text)), isSecureContext && button("Copy", null, copy)),
    h("pre", { tabindex: 0 }, command),
  );
}
