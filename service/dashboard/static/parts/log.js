// The end of a job's log. It scrolls with new lines unless the reader has scrolled up.

import { follower } from "../api.js";
import { card, h } from "../dom.js";

const MOST_LINES = 2000;

export function logPanel(path) {
  const lines = [];
  const text = h("pre", { tabIndex: 0, ariaLabel: "Log" }, "Nothing has been printed.");
  const note = h(
    "p.muted",
    { hidden: true },
    `These are the last ${MOST_LINES} lines. \`gradrail logs\` prints them all.`,
  );
  let last;

  function show() {
    if (lines.at(-1) === last) return;
    if (lines.splice(0, lines.length - MOST_LINES).length) note.hidden = false;
    const atEnd = text.scrollTop + text.clientHeight >= text.scrollHeight - 4;
    [last, text.textContent] = [lines.at(-1), lines.map((line) => line.text).join("\n")];
    if (atEnd) text.scrollTop = text.scrollHeight;
  }

  return { element: card("Log", text, note), refresh: follower(`${path}/logs`, lines), show };
}
