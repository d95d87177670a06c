// The end of a job's log. It scrolls with new lines unless the reader has scrolled up.

import { useFollowed } from "../hooks.js";
import { Card, html, useLayoutEffect, useMemo, useRef } from "../view.js";

const MOST_LINES = 2000;

export function Log({ job }) {
  const lines = useFollowed(job, "logs", MOST_LINES);
  const [box, isAtEnd] = [useRef(), useRef(true)];
  // Each line is an element of its own, so that a new one leaves a selection alone.
  const drawn = useMemo(() => lines.map((line) => html`<div key=${line}>${line.text || " "}</div>`), [lines]);
  useLayoutEffect(() => {
    if (isAtEnd.current) box.current.scrollTop = box.current.scrollHeight;
  }, [lines]);
  const scrolled = ({ target }) =>
    (isAtEnd.current = target.scrollTop + target.clientHeight >= target.scrollHeight - 4);
  return html`
    <${Card} title="Log">
      <pre tabindex="0" role="region" aria-label="Log" ref=${box} onScroll=${scrolled}>
        ${lines.length ? drawn : "Nothing has been printed."}
      </pre>
      ${lines.length === MOST_LINES &&
        html`<p class="muted">These are the last ${MOST_LINES} lines. <code>gradrail logs</code> prints them all.</p>`}
    <//>`;
}
