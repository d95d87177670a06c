// The scores of an evaluation, each beside what is good.

import { count, number } from "../format.js";
import { asJson, useCheckpointFile } from "../hooks.js";
import { Badge, Card, Prose, Table, html } from "../view.js";

/** Says how the scores in DINOv2's features were measured, without which they cannot be compared. */
function Method({ job, shown }) {
  const file = useCheckpointFile(job, shown, "scores.json", asJson);
  if (!file) return null;
  const { extractor, resizing, samples, real_images: real, reference, kd_interval: [low, high] } = file.content;
  return html`
    <p class="muted" id="method">
      At step ${count(file.step)}, ${count(samples)} samples were scored against ${count(real)} images of${" "}
      <code>${reference}</code>, in ${extractor} (${resizing}). The kernel distance's 95% interval
      is ${number(low, 3)} to ${number(high, 3)}.
    </p>`;
}

export function Scores({ job, pinned, shown }) {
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
      <${Method} job=${job} shown=${shown} />
    <//>`;
}
