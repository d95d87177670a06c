// Asks before acting. The dialog stays open, with the cause, if the server refuses.

import { button, h } from "../dom.js";

export function ask(title, verb, fields, act) {
  const problem = h("p.error", { role: "alert" });
  const confirm = h("button.primary", {}, verb);
  const onsubmit = async (event) => {
    event.preventDefault();
    confirm.disabled = true;
    try {
      await act();
      dialog.close();
    } catch (error) {
      problem.textContent = error.message;
    }
    confirm.disabled = false;
  };
  const buttons = h(
    "div.row",
    {},
    confirm,
    button("Close", () => dialog.close()),
  );
  const form = h("form.stack", { onsubmit }, h("h2", {}, title), fields, problem, buttons);
  const dialog = h("dialog", { ariaLabel: title, onclose: () => dialog.remove() }, form);
  document.querySelector("main").append(dialog);
  dialog.showModal();
}
