// The task, the few settings that matter most, and the values of a sweep.

import { typed, typedList, valueAt, withValue } from "../documents.js";
import { leaves } from "../format.js";
import { Button, Card, Field, Select, html } from "../view.js";
import { needsLabel } from "./preview.js";

// What each task does, and the kinds of data for which the form offers it.
const TASKS = {
  tabular: ["Make synthetic rows", "New rows like these, which name nobody.", ["table"]],
  wgan: ["Generate more", "A GAN draws new examples like these.", ["images", "points"]],
  language_model: ["Write text", "Fine-tune a language model on chats or pairs, or train one from scratch.", ["text", "table"]],
  classifier: ["Predict a class", "Such as yes or no, or which product.", ["table", "images", "points"]],
  regression: ["Predict a number", "Such as a price or a rating.", ["table", "images", "points"]],
  custom: ["Use my own loss", "Your module gives the model and its loss.", []],
};
export const USUAL_MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct";
export const fineTuned = (pretrained) => ({ pretrained, lora: { rank: 8 } });
const OF_IMAGE_GANS = {
  objective: ["Objective", ["wasserstein", "relativistic"], "Relativistic learns sooner. Privacy needs Wasserstein."],
  augment: ["Augmentation", ["none", "diffaugment", "adaptive"], "For fewer than some thousands of pictures."],
};
export const withTask = (spec, task) =>
  Object.keys(OF_IMAGE_GANS).reduce((rest, field) => withValue(rest, [field], undefined), { ...spec, task });
const NUMBERS = [
  ["Steps", ["steps"], "More take longer, and often learn more."],
  ["Batch size", ["batch_size"]],
  ["Learning rate", ["optimizer", "learning_rate"]],
  ["Privacy ε", ["privacy", "epsilon"], "For differential privacy, such as 3. Lower protects more."],
];
const SWEPT = /^(seed|batch_size|steps|critic_steps|optimizer\.learning_rate|clipping\.\w+|lipschitz\.\w+|model\.\w+|privacy\.(epsilon|clip))$/;
// The uploads that are tables. A language model's preview calls them text.
const tables = new Set();

export function Settings({ spec, set, replace, resolved, preview }) {
  const found = preview?.kind ?? resolved?.data.kind;
  if (preview?.kind === "table") tables.add(spec.data?.dataset);
  const kind = tables.has(spec.data?.dataset) ? "table" : found;
  const offered = Object.keys(TASKS).filter(
    (task) => task === spec.task || (task === "custom" ? spec.code : !kind || TASKS[task][2].includes(kind)),
  );
  const columns = preview?.columns.map(({ name }) => name) ?? [];
  const label = valueAt(spec, ["data", "label"]) ?? "";

  /** A table's label is most often its last column. */
  function choose(task) {
    const wanted = needsLabel({ task }) ? label || columns.at(-1) : undefined;
    const kept = spec.model?.pretrained ? undefined : spec.model;
    const model = task === "language_model" && kind === "table" ? fineTuned(USUAL_MODEL) : kept;
    const chosen = withValue(withTask(spec, task), ["model"], model);
    replace(withValue(chosen, ["data", "label"], wanted));
  }

  function choosePretrained({ target }) {
    const name = target.value.trim();
    if (name && spec.model?.pretrained) set(["model", "pretrained"], name);
    else set(["model"], name ? fineTuned(name) : undefined);
  }

  const input = (path, read, more) => html`
    <input defaultValue=${valueAt(spec, path) ?? ""} onInput=${(event) => set(path, read(event.target.value))} ...${more} />`;
  const asText = (text) => text.trim() || undefined;
  return html`
    <${Card} title="Task">
      <div class="choices" role="radiogroup" aria-label="Task">
        ${offered.map((task) => html`
          <label key=${task}>
            <input type="radio" name="task" checked=${task === spec.task} onChange=${() => choose(task)} />
            <span><strong>${TASKS[task][0]}</strong> <small class="muted">${TASKS[task][1]}</small></span>
          </label>`)}
      </div>
      ${needsLabel(spec) && (kind ?? "table") === "table" && html`
        <${Field} label="Column to predict">
          ${columns.length
            ? html`<${Select} value=${label} options=${[...new Set([`${label}`, ...columns])]} onPick=${(name) => set(["data", "label"], name)} />`
            : input(["data", "label"], asText)}
        <//>`}
      ${spec.task === "language_model" && !spec.code && typeof spec.model?.pretrained !== "object" && html`
        <${Field} label="Pretrained model" hint="A name on the Hugging Face hub, which is tuned by LoRA. Leave it empty to train from scratch.">
          <input size="40" defaultValue=${spec.model?.pretrained ?? ""} onChange=${choosePretrained} />
        <//>`}
    <//>
    <${Card} title="Settings">
      <div class="settings">
        <${Field} label="Name">${input(["name"], asText)}<//>
        ${NUMBERS.map(([text, path, hint]) => html`
          <${Field} label=${text} hint=${hint}>
            ${input(path, typed, { inputmode: "decimal", placeholder: valueAt(resolved, path) ?? "none" })}
          <//>`)}
        ${["wgan", "gan"].includes(spec.task) && kind === "images" &&
          Object.entries(OF_IMAGE_GANS).map(([field, [text, options, hint]]) => html`
            <${Field} label=${text} hint=${hint}>
              <${Select} value=${spec[field] ?? options[0]} options=${options} onPick=${(value) => set([field], value)} />
            <//>`)}
        <${Field} label="Publish as" hint="A name by which programs reach the newest good model.">
          ${input(["publish_as"], asText)}
        <//>
      </div>
    <//>`;
}

/** Returns the sweep as the API takes it, or null if there is none. */
export function gridOf(rows) {
  const given = rows.filter(({ field, values }) => field.trim() || values.trim());
  return given.length ? Object.fromEntries(given.map((it) => [it.field.trim(), typedList(it.values)])) : null;
}

export function Sweep({ rows, resolved, onChange }) {
  const edit = (place, name) => (event) => onChange(rows.with(place, { ...rows[place], [name]: event.target.value }));
  const usual = ["optimizer.learning_rate", "seed"].find((it) => !rows.some(({ field }) => field === it));
  const add = () => onChange([...rows, { field: usual ?? "", values: "" }]);
  return html`
    <${Card} title="Sweep" tools=${html`<${Button} onClick=${add}>Try several values<//>`}>
      <div class="stack">
        <p class="muted">A job for each combination of values, ranked on one page.</p>
        ${rows.map(({ field, values }, place) => html`
          <div class="row ends">
            <${Field} label="Setting"><input list="swept" size="26" value=${field} onInput=${edit(place, "field")} /><//>
            <${Field} label="Values"><input placeholder="0.0003, 0.001, 0.003" value=${values} onInput=${edit(place, "values")} /><//>
            <${Button} onClick=${() => onChange(rows.toSpliced(place, 1))}>Remove<//>
          </div>`)}
      </div>
      <datalist id="swept">
        ${leaves(resolved ?? {}).filter(([name]) => SWEPT.test(name)).map(([name]) => html`<option value=${name} />`)}
      </datalist>
    <//>`;
}
