// Asks before acting. The dialog stays open, with the cause, if the server refuses.

import { useAction } from "../hooks.js";
import { Button, Problem, html, useLayoutEffect, useRef } from "../view.js";

/** `act` gets the form's data, an abort signal and a function that shows a note. */
export function Dialog({ title, verb = title, isDangerous, act, onClose, children }) {
  const [element, action] = [useRef(), useAction()];
  useLayoutEffect(() => element.current.showModal(), []);
  const close = () => element.current?.close();
  function submit(event) {
    event.preventDefault();
    if (!action.isBusy) action.run((...given) => act(new FormData(event.target), ...given).then(close));
  }
  return html`
    <dialog ref=${element} aria-label=${title} onClose=${onClose}>
      <form class="stack" onSubmit=${submit}>
        <h2>${title}</h2>
        ${children}
        <p role="status" class="muted">${action.note}</p>
        <${Problem} error=${action.error} />
        <div class="row">
          <button class=${isDangerous ? "danger" : "primary"} aria-disabled=${action.isBusy}>${verb}</button>
          <${Button} onClick=${close}>Close<//>
        </div>
      </form>
    </dialog>`;
}
