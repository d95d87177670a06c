// What a job's buttons ask. Each begins at the checkpoint that the slider has chosen.

import { blob, jobPath, made, request, save, send } from "../api.js";
import { count, leaves, number } from "../format.js";
import { Field, Select, html, useState } from "../view.js";
import { Dialog } from "./dialog.js";

const TUNABLE =
  /^((\w+\.)?(optimizer\.learning_rate|clipping\.threshold)|lipschitz\.(weight|limit)|privacy\.clip|steps|priority)$/;
const BACKED_OFF = /(learning_rate|clipping\.threshold)$/;
const EXPORTS = { savedmodel: ["SavedModel, as a zip", "saved_model.zip"], onnx: ["ONNX", "model.onnx"] };

const named = ({ step, best }) => `step ${count(step)}${best ? " (best)" : ""}`;

/**
 * Returns the step, or null if the server is to pick, and the field that chooses it. The server's
 * pick includes a checkpoint that is made meanwhile.
 */
function useHealthyCheckpoint({ checkpoints, pinned }) {
  const [step, setStep] = useState(pinned?.step ?? null);
  const healthy = checkpoints.filter((checkpoint) => checkpoint.healthy);
  const isUsable = step === null || healthy.some((checkpoint) => checkpoint.step === step);
  const options = [
    ["", `the newest healthy one${healthy.length ? ` (now step ${count(healthy.at(-1).step)})` : ""}`],
    ...healthy.map((checkpoint) => [checkpoint.step, named(checkpoint)]).reverse(),
    ...(isUsable ? [] : [[step, `step ${count(step)} (unhealthy or no longer kept)`]]),
  ];
  const field = html`
    <${Field} label="Checkpoint">
      <${Select} value=${step ?? ""} options=${options} onPick=${(text) => setStep(text ? Number(text) : null)} />
    <//>`;
  return [step, field];
}

function GoBack({ title, route, meaning, ...view }) {
  const [step, field] = useHealthyCheckpoint(view);
  const kept = step ?? view.checkpoints.findLast(({ healthy }) => healthy)?.step ?? 0;
  const lost = view.checkpoints.filter((checkpoint) => checkpoint.step > kept);
  const best = lost.some(({ best }) => best) ? " The best checkpoint is among them." : "";
  return html`
    <${Dialog} title=${title} isDangerous=${lost.length > 0} onClose=${view.onClose}
      act=${() => view.steer("POST", route, { to_step: step })}>
      <p>${view.checkpoints.length ? meaning : "It has no checkpoint yet, so it will have no result."}</p>
      ${view.checkpoints.length > 0 && field}
      ${route === "cancel" && !lost.length && view.job.step > kept &&
        html`<p>The steps after ${count(kept)} are not saved yet. To keep them, pause the job first.</p>`}
      <p class="warning" role="alert">
        ${lost.length > 0 && `This deletes the later checkpoints for good: ${lost.map(named).join(", ")}.${best}`}
        ${lost.length > 0 && " To keep them, fork the job instead."}
      </p>
    <//>`;
}

export const Cancel = (view) => html`
  <${GoBack} ...${view} title="Cancel the job" route="cancel"
    meaning="The job stops, and the checkpoint becomes its result." />`;

export const RollBack = (view) => html`
  <${GoBack} ...${view} title="Roll back" route="rollback"
    meaning="Later steps are superseded, and training goes on from the checkpoint." />`;

const tunable = (spec) => leaves(spec).filter(([name]) => TUNABLE.test(name));

/** A field that has a value cannot be emptied, since the server would take that for its default. */
function Setting({ name, value, backoff }) {
  const [now, setNow] = useState(value);
  const isScaled = backoff !== 1 && BACKED_OFF.test(name) && Number.isFinite(now);
  return html`
    <${Field} label=${name} hint=${isScaled && `${number(now * backoff)} in force, after the job's rollbacks`}>
      <input name=${name} type="number" step="any" defaultValue=${value ?? ""} required=${value !== null}
        placeholder=${value === null ? "none" : ""} onInput=${(event) => setNow(event.target.valueAsNumber)} />
    <//>`;
}

/** Returns the fields, and a function from the form's data to the changes, by dotted path. */
function useSettings(spec, backoff = 1) {
  const [first] = useState(() => tunable(spec));
  const fields = first.map(([name, value]) => html`<${Setting} name=${name} value=${value} backoff=${backoff} />`);
  const changed = (form) =>
    first
      .filter(([name, value]) => form.get(name) !== "" && Number(form.get(name)) !== value)
      .map(([name]) => [name, Number(form.get(name))]);
  return [html`<div class="settings">${fields}</div>`, (form) => Object.fromEntries(changed(form))];
}

export function Tune({ job, steer, onClose }) {
  const [fields, changes] = useSettings(job.spec, job.backoff);
  return html`
    <${Dialog} title="Tune" verb="Apply" onClose=${onClose} act=${(form) => steer("PATCH", "spec", changes(form))}>
      ${fields}
    <//>`;
}

export function Fork(view) {
  const [[step, field], [fields, changes]] = [useHealthyCheckpoint(view), useSettings(view.job.spec)];
  async function fork(form) {
    let more = {};
    if (form.get("more").trim()) {
      const read = await send("POST", "/validations", { body: form.get("more") });
      if (!read.document) throw new Error(read.detail);
      more = read.document;
    }
    const body = { ...changes(form), ...more };
    const forked = await send("POST", `${jobPath(view.job.id)}/forks`, { query: { step }, body });
    location.hash = `/jobs/${forked.id}`;
  }
  return html`
    <${Dialog} title="Fork" act=${fork} onClose=${view.onClose}>
      <p>A new job starts from the checkpoint's weights, and trains for <code>steps</code> more.</p>
      ${field} ${fields}
      <${Field} label="Other changes, in YAML">
        <textarea name="more" rows="3" spellcheck=${false} placeholder="optimizer.schedule: cosine" />
      <//>
    <//>`;
}

export function Extend({ job, checkpoints, onClose }) {
  const { privacy } = job.spec;
  async function extend(form) {
    const changes = privacy ? { "privacy.epsilon": Number(form.get("epsilon")) } : {};
    const body = { steps: Number(form.get("steps")), changes };
    location.hash = `/jobs/${(await send("POST", `${jobPath(job.id)}/extensions`, { body })).id}`;
  }
  return html`
    <${Dialog} title="Extend" act=${extend} onClose=${onClose}>
      <p>
        A new job goes on from step ${count(checkpoints.findLast(({ healthy }) => healthy).step)}, with this
        one's optimizer, data order and curves.
      </p>
      <${Field} label="Steps to add"><input name="steps" type="number" min="1" required defaultValue=${job.spec.steps} /><//>
      ${privacy && html`
        <${Field} label="Privacy ε of both jobs together" hint="This one has spent ${number(job.epsilon_spent, 3)}.">
          <input name="epsilon" type="number" step="any" required defaultValue=${privacy.epsilon} />
        <//>`}
    <//>`;
}

const AnyCheckpoint = ({ checkpoints, step, onPick }) => html`
  <${Field} label="Checkpoint">
    <${Select} value=${step} options=${checkpoints.map((it) => [it.step, named(it)]).reverse()}
      onPick=${(text) => onPick(Number(text))} />
  <//>`;

export function Evaluate({ job, checkpoints, shown, onClose }) {
  const [step, setStep] = useState(shown.step);
  async function evaluate(form) {
    const body = { step, n: Number(form.get("n")), features: form.get("features").trim() || null };
    location.hash = `/jobs/${(await send("POST", `${jobPath(job.id)}/evaluations`, { body })).id}`;
  }
  const own = job.spec.eval.features;
  return html`
    <${Dialog} title="Evaluate" act=${evaluate} onClose=${onClose}>
      <p>A job of its own scores the checkpoint in DINOv2's features. Papers take 50,000 samples, for which a CPU needs hours.</p>
      <${AnyCheckpoint} checkpoints=${checkpoints} step=${step} onPick=${setStep} />
      <${Field} label="Samples"><input name="n" type="number" min="10" required defaultValue="50000" /><//>
      <${Field} label="DINOv2 model">
        <input name="features" placeholder=${own?.dataset ? "the job's own" : (own ?? "facebook/dinov2-small")} />
      <//>
    <//>`;
}

export function Download({ job, checkpoints, shown, onClose }) {
  const [step, setStep] = useState(shown.step);
  const files = (checkpoints.find((it) => it.step === step) ?? shown).files;
  const names = Object.keys(files).filter((name) => !name.startsWith("state."));
  const [name, setName] = useState(names.find((it) => it === "model.keras") ?? names.find((it) => it.startsWith("model.")));
  const makesRows = ["tabular", "wgan"].includes(job.spec.task) && job.spec.data.kind === "table";
  const exports = makesRows ? [] : Object.entries(EXPORTS).map(([format, [text]]) => [format, text]);
  async function download(_, signal, onWait) {
    const path = jobPath(job.id);
    if (!EXPORTS[name]) return save(await blob(`${path}/files/${name}`, { step }, signal), name);
    onWait("Asking a worker to convert the model…");
    save(await made(`${path}/exports`, { body: { format: name, step }, signal, onWait }), EXPORTS[name][1]);
  }
  return html`
    <${Dialog} title="Download" act=${download} onClose=${onClose}>
      <${AnyCheckpoint} checkpoints=${checkpoints} step=${step} onPick=${setStep} />
      <${Field} label="File"><${Select} value=${name} options=${[...names, ...exports]} onPick=${setName} /><//>
    <//>`;
}

export function Delete({ job, onClose }) {
  const remove = () => request("DELETE", jobPath(job.id)).then(() => (location.hash = "/"));
  return html`
    <${Dialog} title="Delete the job" isDangerous act=${remove} onClose=${onClose}>
      <p>Its model, checkpoints, metrics and log are deleted for good.</p>
      ${job.published && html`<p class="warning">It is published as <code>${job.spec.publish_as}</code>.</p>`}
    <//>`;
}
