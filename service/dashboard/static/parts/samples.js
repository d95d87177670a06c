// The pictures, the text or the answers that a checkpoint holds.

import { count } from "../format.js";
import { asDataUrl, asJson, useCheckpointFile } from "../hooks.js";
import { Card, html } from "../view.js";

const SCATTER = "Synthetic points are blue, and real ones grey.";

export function Nearest({ job, shown }) {
  const file = useCheckpointFile(job, shown, "nearest.png", asDataUrl);
  return file && html`
    <${Card} title="Nearest training images" id="nearest" tools=${html`<span class="muted">at step ${count(file.step)}</span>`}>
      <img class="sample nearest" src=${file.content} alt="Samples at step ${file.step}, each beside its three nearest training images" />
    <//>`;
}

export const Samples = ({ job, shown }) =>
  html`<${job.spec.model.pretrained ? Answers : Drawn} job=${job} shown=${shown} />`;

function Answers({ job, shown }) {
  const file = useCheckpointFile(job, shown, "answers.json", asJson);
  if (!file) return null;
  const parts = [["This model", "answer"], ["Base model", "base"], ["Held out", "expected"]];
  return html`
    <${Card} title="Answers" id="answers" tools=${html`<span class="muted">at step ${count(file.step)}</span>`}>
      ${file.content.map((row) => html`
        <section class="answer">
          <h3>${row.prompt}</h3>
          <dl>${parts.map(([name, key]) => row[key] !== null && html`<dt>${name}</dt><dd class=${key}>${row[key]}</dd>`)}</dl>
        </section>`)}
    <//>`;
}

function Drawn({ job, shown }) {
  const isText = Boolean(shown?.files["samples.txt"]);
  const read = isText ? (file) => file.text() : asDataUrl;
  const checkpoint = shown?.files["report.json"] ? null : shown; // its rows are shown instead
  const file = useCheckpointFile(job, checkpoint, isText ? "samples.txt" : "samples.png", read);
  if (!file) return null;
  return html`
    <${Card} title="Samples" tools=${html`<span class="muted">at step ${count(file.step)}</span>`}>
      ${isText
        ? html`<pre tabindex="0">${file.content}</pre>`
        : html`<img class="sample ${job.spec.data.kind}" src=${file.content} alt="Samples at step ${file.step}" />`}
      ${job.spec.task === "wgan" && job.spec.data.kind === "points" && html`<p class="muted">${SCATTER}</p>`}
    <//>`;
}
