// Who is signed in. The token is sent once and kept nowhere: the session is a cookie that scripts can't read.

import { events, get, Problem, send } from "./api.js";
import { redraw } from "./dom.js";
import { forgetAll } from "./live.js";
import { currentRoute } from "./route.js";

export const session = { caller: null, checked: false, problem: null };

export const may = (permission) => session.caller.permissions.includes(permission);

/** For what concerns every tenant of a subscription. */
export const mayForAllTenants = (permission) => may(permission) && session.caller.tenants === null;

export async function resume() {
  const { section, query } = currentRoute();
  let problem = null;
  if (section === "sign-in") {
    history.replaceState(null, "", "#/");
    await present("console/links/redeem", query.code ?? "").catch((error) => (problem = error));
  }
  const caller = send("GET", "console/session").then((found) => (found.signed_in ? get("me") : null));
  await enter(caller, problem);
}

export const signIn = (token) => enter(present("console/session", token).then(() => get("me")));

export async function signOut() {
  await send("DELETE", "console/session");
  become(null);
}

async function present(url, pasted) {
  const secret = pasted.trim().replace(/^Bearer\s+/i, "");
  if (!/^[ -~]+$/.test(secret)) throw new Problem(401, "unauthorized", "That is not a token. Copy it again.");
  return send("POST", url, null, { Authorization: `Bearer ${secret}` });
}

async function enter(caller, problem) {
  try {
    become(await caller, problem);
  } catch (error) {
    become(null, error);
  }
}

function become(caller, problem = null) {
  forgetAll();
  Object.assign(session, { caller, problem, checked: true });
  redraw();
}

events.addEventListener("unauthorized", () => {
  if (session.caller) become(null, new Error("Your session has ended. Sign in again."));
});
