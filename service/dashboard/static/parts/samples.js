// The pictures or the text that a checkpoint holds.

import { count } from "../format.js";
import { asDataUrl, useCheckpointFile } from "../hooks.js";
import { Card, html } from "../view.js";

const SCATTER = "Synthetic points are blue, and real ones grey.";

export function Samples({ job, shown }) {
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
