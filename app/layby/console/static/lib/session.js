// Who is signed in. The token is sent once and kept nowhere: the session is a cookie that scripts can't read.

import { events, get, parse, Problem, send, useSession } from "./api.js";
import { redraw } from "./dom.js";
import { currentRoute } from "./route.js";

const AGAIN_MS = 2000;

/** Until `known`, Layby hasn't said whether anybody is signed in, and `outage` may say why. */
export const session = { id: null, caller: null, known: false, outage: null, news: null };

export const may = (permission) => session.caller.permissions.includes(permission);

/** For what concerns every tenant of a subscription. */
export const mayForAllTenants = (permission) => may(permission) && session.caller.tenants === null;

/** What the token is limited to, in words; "" if it sees everything. */
export function scope() {
  const limits = { subscription: session.caller.subscriptions, tenant: session.caller.tenants };
  return Object.entries(limits)
    .filter(([, names]) => names)
    .map(([kind, names]) => `${kind}${names.length === 1 ? "" : "s"} ${names.join(", ")}`)
    .join(" and ");
}

export function tell(news) {
  session.news = news;
  redraw();
}

/** Finds out who is signed in, after following a sign-in link if the URL is one. */
export async function resume() {
  const { section, query } = currentRoute();
  if (section !== "sign-in") return identify();
  history.replaceState(null, "", "#/");
  const refusal = await despiteOutages(() => present("console/links/redeem", query.code ?? "")).catch(
    (error) => error,
  );
  await identify();
  const still = session.caller ? ` You are still signed in as ${session.caller.name}.` : "";
  if (refusal) tell(refusal.message + still);
}

export async function signIn(token) {
  try {
    await present("console/session", token);
  } catch (error) {
    return tell(error.message);
  }
  await identify();
  if (!session.caller) tell("The browser didn't keep the session's cookie. Allow cookies for this site.");
}

let leaving = false;

/** A read that is under way may be refused meanwhile, which is no news to the one who is leaving. */
export async function signOut() {
  leaving = true;
  await send("DELETE", "console/session").finally(() => (leaving = false));
  become(null, null);
}

async function present(url, pasted) {
  const secret = pasted.trim().replace(/^Bearer\s+/i, "");
  if (!/^[ -~]+$/.test(secret)) throw new Problem(401, "unauthorized", "That is not a token. Copy it again.");
  await send("POST", url, null, { Authorization: `Bearer ${secret}` });
}

const identify = () =>
  despiteOutages(async () => {
    const { id = null } = parse(await send("GET", "console/session"));
    if (session.known && id === session.id) return;
    become(null, null, { known: false });
    useSession(id);
    const caller = id && (await get("me").catch((error) => (error.outage ? Promise.reject(error) : null)));
    become(caller && id, caller);
  });

/** An outage is no answer, so it is shown and the question is asked again. */
async function despiteOutages(ask) {
  for (;;) {
    try {
      return await ask();
    } catch (error) {
      if (!error.outage) throw error;
      session.outage = error.message;
      redraw();
      await new Promise((resolve) => setTimeout(resolve, AGAIN_MS));
    }
  }
}

function become(id, caller, { known = true } = {}) {
  Object.assign(session, { id, caller, known, outage: null, news: null });
  events.dispatchEvent(new Event("user"));
  redraw();
}

// The sign-in page asks Layby nothing, so it would miss a sign-in from another tab.
addEventListener("focus", () => session.known && !session.caller && identify());

let checking = false;

events.addEventListener("unauthorized", async () => {
  const before = session.id;
  if (checking || leaving || !before) return;
  checking = true;
  await identify().finally(() => (checking = false));
  if (!session.caller) tell("Your session has ended. Sign in again.");
  else if (session.id !== before) tell(`Another tab has signed in. You are now ${session.caller.name}.`);
});
