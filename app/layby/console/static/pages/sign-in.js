import { h } from "../lib/dom.js";
import { session, signIn } from "../lib/session.js";
import { textField } from "../parts/fields.js";
import { brand } from "../parts/shell.js";
import { notice } from "../parts/states.js";

export function signInPage() {
  if (!session.checked) return null;
  document.title = "Sign in · Layby";
  return h(
    "main.sign-in",
    h(
      "form.card",
      { onsubmit },
      h("h1.brand", brand()),
      textField("Token", "token", "", {
        type: "password",
        required: true,
        created: (input) => input.focus(),
      }),
      session.problem && notice("bad", session.problem.message),
      h("button.primary", "Sign in"),
      h(
        "p.sub",
        "The admin token is ",
        h("code", "LAYBY_ADMIN_TOKEN"),
        ", or else in the file that Layby named when it started.",
      ),
    ),
  );
}

function onsubmit(event) {
  event.preventDefault();
  signIn(event.target.elements.token.value);
}
