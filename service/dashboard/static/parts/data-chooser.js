// Chooses a job's data: a new file, an earlier upload, or a built-in set.

import { get, upload } from "../api.js";
import { valueAt } from "../documents.js";
import { bytes, percent, time } from "../format.js";
import { useLoad } from "../hooks.js";
import { Button, Field, Problem, Select, html, useRef } from "../view.js";
import { USUAL_MODEL, fineTuned, withTask } from "./job-form.js";

const BUILT_IN = { digits: "images", eight_gaussians: "points", twenty_five_gaussians: "points", swiss_roll: "points" };
const USUAL_TASKS = { table: "tabular", text: "language_model", images: "wgan", points: "wgan" };
const MOST_UPLOADS = 200;
const MAX_BYTES = 8 * 2 ** 30;
const HINT = "A table (CSV, Excel, Parquet), a zip of pictures, an .npy array, a text, or chats as JSONL. A .py file adds your own model.";

const isCode = ({ filename }) => /\.py$/i.test(filename);

/** New data starts a new spec, since the old one's task and columns would not suit it. */
export function withUpload(spec, { id, filename, kind, builtin }) {
  if (isCode({ filename })) return { ...withTask(spec, "custom"), code: { dataset: id } };
  const name = builtin ?? (filename.replace(/(\.\w+)(\.gz)?$/, "").slice(0, 200) || filename);
  const own = spec.code && { task: spec.task, code: spec.code };
  const tuned = /\.(jsonl?|ndjson)(\.gz)?$/i.test(filename) && { task: "language_model", model: fineTuned(USUAL_MODEL) };
  const drawn = kind === "images" && !builtin && { objective: "relativistic" };
  return { name, task: USUAL_TASKS[kind], data: builtin ? { builtin } : { dataset: id }, ...(own || tuned || drawn) };
}

export function DataChooser({ spec, action, onChoose }) {
  const [dataset, code] = ["data", "code"].map((field) => valueAt(spec, [field, "dataset"]));
  const { data: uploads = [] } = useLoad(
    async (signal) => (await get("/datasets", { limit: MOST_UPLOADS }, signal)).items,
    [dataset, code, action.result?.filename],
  );
  const choose = useRef();
  choose.current = onChoose; // the spec may change while a file is on its way

  function send(file) {
    if (!file) return;
    action.run(async (signal, tell) => {
      if (!file.size) throw new Error(`${file.name} is empty.`);
      if (file.size > MAX_BYTES) throw new Error(`${file.name} is above the limit of 8 GiB for an upload.`);
      const progress = (share) => tell(`Uploading ${file.name}: ${percent(share)}`);
      progress(0);
      const stored = await upload(file, progress, signal);
      if (!signal.aborted) choose.current(stored);
      return stored;
    });
  }

  function picked({ target }) {
    send(target.files[0]);
    target.value = ""; // so that a mended file of the same name can be chosen again
  }

  function dropped(event) {
    event.preventDefault();
    send(event.dataTransfer.files[0]);
  }

  function pick(value) {
    action.stop();
    if (value) onChoose(uploads.find(({ id }) => id === value) ?? { builtin: value, kind: BUILT_IN[value] });
  }

  const options = [
    ["", "Choose…"],
    ...uploads.map((it) => [it.id, `${it.filename}, ${bytes(it.size)}, ${time(it.created_at)}`]),
    ...Object.keys(BUILT_IN).map((name) => [name, `${name} (built in)`]),
  ];
  const chosen = action.isBusy || action.error ? "" : (dataset ?? valueAt(spec, ["data", "builtin"]));
  const nameOf = (wanted) => uploads.find(({ id }) => id === wanted)?.filename;
  return html`
    <div class="row drop" onDragOver=${(event) => event.preventDefault()} onDrop=${dropped}>
      <${Field} label="Upload a file, or drop it here" hint=${HINT}><input type="file" onChange=${picked} /><//>
      <${Field} label="Or use earlier data">
        <${Select} value=${options.some(([value]) => value === chosen) ? chosen : ""} options=${options} onPick=${pick} />
      <//>
    </div>
    <p role="status" id="upload">
      ${action.isBusy
        ? html`${action.note} <${Button} class="link" onClick=${action.stop}>Stop<//>`
        : !action.error && [["Data", dataset], ["Code", code]].map(([what, id]) =>
            nameOf(id) && html`<span>${what}: <strong>${nameOf(id)}</strong> <code class="muted">${id.slice(0, 12)}</code> </span>`)}
    </p>
    <${Problem} error=${action.error} />`;
}
