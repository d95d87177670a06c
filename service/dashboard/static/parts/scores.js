// The scores of an evaluation, each beside what is good.

import { count, number } from "../format.js";
import { Badge, Card, Prose, Table, html } from "../view.js";

export function Scores({ job, pinned }) {
  const { scores, verdict } = pinned ?? job;
  if (!scores.length) return null;
  const hasTrivial = scores.some(({ trivial }) => trivial !== null);
  const row = ({ name, value, good, meaning, rating, trivial }) => ({
    key: name,
    cells: [
      html`${name.replace("eval/", "")} <small class="muted">${meaning}</small>`,
      html`<span class="whole"><strong>${number(value, 3)}</strong> ${rating && html`<${Badge}>${rating}<//>`}</span>`,
      good && html`<span class="whole">${good}</span>`,
      ...(hasTrivial ? [number(trivial, 3)] : []),
    ],
  });
  const headings = ["Score", "Value", "Good", ...(hasTrivial ? [job.spec.model.pretrained ? "Base model" : "Trivial model"] : [])];
  const when = verdict?.step != null && html`<span class="muted">at step ${count(verdict.step)}</span>`;
  return html`
    <${Card} title="Scores" tools=${when} id="scores">
      ${pinned?.verdict && html`<p><${Badge}>${verdict.status}<//> <${Prose} text=${verdict.message} /></p>`}
      <${Table} headings=${headings} rows=${scores.map(row)} />
    <//>`;
}
