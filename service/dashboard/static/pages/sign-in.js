import { token } from "../api.js";
import { card, h, labelled } from "../dom.js";

export function signInPage(main, cause, then) {
  const input = h("input", {
    type: "password",
    required: true,
    pattern: "\\s*[\\w\\-]+\\s*",
    size: 48,
  });
  const onsubmit = (event) => {
    event.preventDefault();
    token.set(input.value.trim());
    then();
  };
  main.replaceChildren(
    card(
      "Sign in",
      h(
        "p",
        {},
        "This server needs a token. Its operator makes one with ",
        h("code", {}, "gradrail token create"),
        ".",
      ),
      h("form.row", { onsubmit }, labelled("Token", input), h("button.primary", {}, "Sign in")),
      h("p.error", { role: "alert" }, cause),
    ),
  );
  input.focus();
}
