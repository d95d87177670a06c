// Turns a new job into a search, and chooses its budget and ranges.

import { typed, typedList } from "../documents.js";
import { setting } from "../format.js";
import { Button, Card, Field, Select, html } from "../view.js";

const KINDS = [["log", "on a log scale"], ["uniform", "evenly"], ["int", "whole numbers"], ["choice", "one of"]];
const BLANK = { trials: "", device_hours: "", ranges: [] };

const rangesOf = (space) =>
  Object.entries(space).map(([field, range]) => {
    const [kind] = KINDS.find(([name]) => range[name]);
    return { field, kind, values: range[kind].map(setting).join(", ") };
  });

/** Returns the search as the API takes it. */
export function searchOf({ trials, device_hours, ranges }) {
  const space = ranges.filter(({ field }) => field.trim()).map((it) => [it.field.trim(), { [it.kind]: typedList(it.values) }]);
  return { trials: typed(trials), device_hours: typed(device_hours), space: space.length ? Object.fromEntries(space) : undefined };
}

export function Search({ form, plan, onChange }) {
  const toggle = html`<${Button} onClick=${() => onChange(form ? null : BLANK)}>${form ? "Run one job instead" : "Search for settings"}<//>`;
  return html`
    <${Card} title="Search" tools=${toggle}>
      <div class="stack">
        <p class="muted">Trials that learn from each other. Those that fall behind are stopped early.</p>
        ${form && html`<${Fields} form=${form} plan=${plan} onChange=${(changes) => onChange({ ...form, ...changes })} />`}
      </div>
    <//>`;
}

function Fields({ form, plan, onChange }) {
  // The task's usual ranges are shown until one is edited.
  const ranges = form.ranges.length ? form.ranges : rangesOf(plan?.space ?? {});
  const edit = (place, changes) => onChange({ ranges: ranges.with(place, { ...ranges[place], ...changes }) });
  const budget = (name, placeholder) => html`
    <input inputmode="decimal" value=${form[name]} placeholder=${placeholder} onInput=${({ target }) => onChange({ [name]: target.value })} />`;
  return html`
    <div class="settings">
      <${Field} label="Trials">${budget("trials", plan?.trials)}<//>
      <${Field} label="Device hours">${budget("device_hours", "no limit")}<//>
    </div>
    ${ranges.map(({ field, kind, values }, place) => html`
      <div class="row ends">
        <${Field} label="Setting"><input size="26" value=${field} onInput=${({ target }) => edit(place, { field: target.value })} /><//>
        <${Field} label="Drawn"><${Select} value=${kind} options=${KINDS} onPick=${(kind) => edit(place, { kind })} /><//>
        <${Field} label=${kind === "choice" ? "Values" : "From, to"}>
          <input value=${values} onInput=${({ target }) => edit(place, { values: target.value })} />
        <//>
        ${ranges.length > 1 && html`<${Button} onClick=${() => onChange({ ranges: ranges.toSpliced(place, 1) })}>Remove<//>`}
      </div>`)}
    <div class="row">
      <${Button} onClick=${() => onChange({ ranges: [...ranges, { field: "", kind: "log", values: "" }] })}>Add a setting<//>
    </div>
    ${plan?.privacy && html`<p class="verdict warning">${plan.privacy.message}</p>`}`;
}
