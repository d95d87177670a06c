// Has a worker draw samples from the job's model, or predict a file with it.

import { jobPath, made, save } from "../api.js";
import { bytes, count } from "../format.js";
import { asDataUrl, useAction } from "../hooks.js";
import { Button, Card, Field, Problem, Select, html, useState } from "../view.js";

// By the kind of data: what samples are called, how many are usual, and their formats.
const SAMPLES = {
  table: { noun: "rows", n: 1000, formats: ["csv", "parquet", "json"] },
  images: { noun: "images", n: 100, formats: ["png", "zip", "gif", "npy"] },
  points: { noun: "points", n: 1000, formats: ["csv", "npy", "png"] },
  text: { noun: "characters", n: 500, formats: ["txt"] },
  answer: { noun: "tokens", n: 200, formats: ["txt"] },
  own: { noun: "samples", n: 100, formats: ["npy", "png", "csv"] },
};
const SHOWN_BYTES = 4000;
const SHOWN_LINES = 6;

export function GetResults({ job, shown }) {
  const { task, data } = job.spec;
  if (!shown) return null;
  const isOwn = task === "custom";
  const predicts = ["classifier", "regression", "custom"].includes(task);
  const text = job.spec.model.pretrained ? "answer" : "text";
  const kind = isOwn ? "own" : task === "language_model" ? text : (data.kind ?? "own");
  return html`
    ${(isOwn ? shown.files["samples.npy"] : !predicts) && html`<${GetSamples} job=${job} step=${shown.step} kind=${kind} />`}
    ${predicts && html`<${GetPredictions} job=${job} step=${shown.step} />`}`;
}

function GetSamples({ job, step, kind }) {
  const { n: usual, formats } = SAMPLES[kind];
  const noun = job.spec.model.tokenizer ? "tokens" : SAMPLES[kind].noun;
  const [isAnswer, isText] = [kind === "answer", formats[0] === "txt"];
  const [[n, setN], [format, setFormat], action] = [useState(usual), useState(formats[0]), useAction()];
  function submit(event) {
    event.preventDefault();
    const given = Object.fromEntries([...new FormData(event.target)].filter(([, text]) => text));
    const where = given.where?.split(";").filter((condition) => condition.trim());
    const body = { ...given, where, n, format, step };
    action.run((signal, onWait) => fetchAndSave(job, "samples", format, { body, signal, onWait }));
  }
  return html`
    <${Card} title=${isAnswer ? "Ask the model" : "Get samples"} id="get-samples">
      <form class="stack" onSubmit=${submit}>
        ${isAnswer && html`<${Field} label="System message"><input name="system" placeholder="none" /><//>`}
        ${isText && html`<${Field} label="Prompt"><textarea name="prompt" rows="2" /><//>`}
        <div class="row ends">
          <${Field} label=${isAnswer ? "Most tokens" : "How many"}>
            <input type="number" min="1" required defaultValue=${usual} onInput=${(event) => setN(event.target.valueAsNumber)} />
          <//>
          ${kind === "table" && html`<${Field} label="Only where"><input name="where" placeholder=${"city=Rome; age>=65"} /><//>`}
          ${job.spec.data.conditional && job.spec.task === "wgan" && html`<${Field} label="Class"><input name="label" size="8" placeholder="any" /><//>`}
          ${kind === "images" && html`
            <${Field} label="Truncation"><input name="truncation" type="number" min="0" max="2" step="any" placeholder="1" /><//>
            <label><input name="interpolate" type="checkbox" value="true" /> Walk between latents</label>`}
          ${isText && html`<${Field} label="Temperature"><input name="temperature" type="number" min="0" step="any" placeholder=${isAnswer ? "0.7" : "1"} /><//>`}
          ${formats.length > 1 && html`<${Field} label="Format"><${Select} value=${format} options=${formats} onPick=${setFormat} /><//>`}
          <button class="primary">${isAnswer ? "Ask" : `Get ${n > 0 ? count(n) : ""} ${noun}`}</button>
        </div>
        <${Outcome} action=${action} />
      </form>
    <//>`;
}

function GetPredictions({ job, step }) {
  const action = useAction();
  function submit(event) {
    event.preventDefault();
    const body = new FormData(event.target).get("file");
    const format = job.spec.task === "custom" ? "npy" : "csv";
    const query = { filename: body.name, format, step };
    action.run((signal, onWait) => fetchAndSave(job, "predictions", format, { body, query, signal, onWait }));
  }
  const wanted = { table: "A table with the same columns", images: "A picture, a zip of them, or an .npy file" };
  return html`
    <${Card} title="Get predictions" id="get-predictions">
      <form class="stack" onSubmit=${submit}>
        <div class="row ends">
          <${Field} label=${wanted[job.spec.data.kind] ?? "An .npy file"}><input name="file" type="file" required /><//>
          <button class="primary">Get predictions</button>
        </div>
        <${Outcome} action=${action} />
      </form>
    <//>`;
}

async function fetchAndSave(job, route, format, asked) {
  const file = await made(`${jobPath(job.id)}/${route}`, asked);
  if (job.spec.model.pretrained) return { text: (await file.text()) || "(The answer is empty.)" };
  const name = `${job.name ?? job.id} ${route}.${format}`;
  save(file, name);
  const result = { saved: `Saved ${name}, ${bytes(file.size)}.` };
  if (["png", "gif"].includes(format)) return { ...result, picture: await asDataUrl(file) };
  if (format === "txt") return { ...result, text: await file.text() };
  if (format !== "csv") return result;
  const lines = (await file.slice(0, SHOWN_BYTES).text()).split("\n");
  return { ...result, lines: lines.slice(0, SHOWN_LINES).join("\n") };
}

const Outcome = ({ action: { isBusy, note, result, error, stop } }) => html`
  <p role="status" class="muted">
    ${isBusy ? html`${note ?? "Asking a worker…"} <${Button} class="link" onClick=${stop}>Stop<//>` : result?.saved}
  </p>
  <${Problem} error=${error} />
  ${result?.picture && html`<img class="sample images" src=${result.picture} alt="The new samples" />`}
  ${result?.text && html`<pre tabindex="0">${result.text}</pre>`}
  ${result?.lines && html`<pre class="lines" tabindex="0">${result.lines}</pre>`}`;
