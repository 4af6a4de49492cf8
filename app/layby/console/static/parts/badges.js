// A state is always a shape and a word as well as a colour.

import { h } from "../lib/dom.js";
import { icon } from "./icons.js";

/** Those with the tone "bad" go nowhere until somebody acts. */
export const STATES = {
  exhausted: { label: "Exhausted", icon: "stop", tone: "bad" },
  expired: { label: "Expired", icon: "hourglass", tone: "bad" },
  unrecoverable: { label: "Unrecoverable", icon: "ban", tone: "bad" },
  no_endpoint: { label: "No endpoint", icon: "unplugged", tone: "bad" },
  paused: { label: "Paused", icon: "pause", tone: "warn" },
  retrying: { label: "Retrying", icon: "retry", tone: "busy" },
  requested: { label: "Requested", icon: "next", tone: "busy" },
  due: { label: "Due", icon: "bell", tone: "busy" },
  pending: { label: "Pending", icon: "dots", tone: "calm" },
  scheduled: { label: "Scheduled", icon: "clock", tone: "calm" },
};

export const STUCK = Object.keys(STATES).filter((state) => STATES[state].tone === "bad");

export const ENDINGS = {
  handled: { label: "Handled", icon: "check", tone: "good" },
  skipped: { label: "Skipped", icon: "skip", tone: "warn" },
};

export const badge = (look) => h("span.badge", { class: look.tone }, icon(look.icon), look.label);

export const stateBadge = (state) => badge(STATES[state]);

export function standing({ paused, has_endpoint, breaker_open, open_breakers }) {
  const looks = [
    paused && STATES.paused,
    !has_endpoint && STATES.no_endpoint,
    breaker_open && { label: "Breaker open", icon: "bolt", tone: "bad" },
    !breaker_open && open_breakers.length > 0 && { label: "An endpoint is down", icon: "bolt", tone: "warn" },
  ].filter(Boolean);
  return h(".badges", looks.length ? looks.map(badge) : h("span.active", icon("play"), "Active"));
}
