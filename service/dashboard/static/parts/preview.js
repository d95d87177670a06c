// How a job would read its data, as a worker finds it. A table's column types can be changed here.

import { made } from "../api.js";
import { valueAt } from "../documents.js";
import { count } from "../format.js";
import { asJson, useLoad } from "../hooks.js";
import { Problem, Prose, Select, Table, html, numbered, useEffect, useState } from "../view.js";

const TYPING_MS = 300;
// A preview that takes longer than this no longer holds the job back.
const PATIENCE_MS = 15_000;
const RETRY_MS = 5000;
const TYPES = ["numeric", "integer", "categorical", "date", "time", "duration", "id", "ignore"];
const FAKES = ["name", "email", "phone", "address", "text"];
const NOUNS = { table: "rows", images: "images", points: "points", text: "sequences" };

export const needsLabel = (spec) => ["classifier", "regression"].includes(spec.task);

/** `holdsBack` is true while a job should not be submitted. */
export function usePreview(spec) {
  const { task, data, model, code } = spec;
  const source = valueAt(spec, ["data", "dataset"]) ?? valueAt(spec, ["data", "builtin"]);
  const [isLate, setLate] = useState(false);
  const found = useLoad(async (signal) => {
    if (!source) return null;
    const ask = async (body) => ({ source, ...(await asJson(await made("/previews", { body, signal }))) });
    // A table's columns are needed to choose its label, without which the spec is not valid.
    const asTable = () => ask({ task: "tabular", data });
    return ask({ task, data, model, code }).catch((error) =>
      error.status === 422 && needsLabel(spec) && !data.label ? asTable() : Promise.reject(error),
    );
  }, [source, task, data, model, code], TYPING_MS);
  const isLoading = Boolean(source) && found.isStale;
  useEffect(() => {
    setLate(false);
    const timer = isLoading && setTimeout(setLate, PATIENCE_MS, true);
    return () => clearTimeout(timer);
  }, [isLoading]);
  useEffect(() => {
    const timer = found.error?.status === 409 && setTimeout(found.refresh, RETRY_MS); // a worker may come
    return () => clearTimeout(timer);
  }, [found.error]);
  const own = source && found.data?.source === source ? found.data : null;
  const error = found.error?.status === 422 ? null : found.error; // the validation gives that
  return { data: own, error, isLoading, holdsBack: isLoading ? !isLate : Boolean(own?.problems) };
}

/** Without `set`, the types are only shown. */
export function Preview({ data, error, isLoading, spec, set }) {
  if (error) return html`<p class="warning">There is no preview. <${Prose} text=${error.message} /></p>`;
  if (!data) return isLoading && html`<p class="muted">Reading the data…</p>`;
  const { kind, examples, shape, classes, columns, rules, warnings, picture, text, problems } = data;
  const facts = [
    examples && `${count(examples)} ${spec.model?.pretrained ? "examples" : NOUNS[kind]}`,
    columns.length && `${columns.length} columns`,
    shape && `each ${shape.join(" × ")}`,
    classes.length && `${classes.length} classes: ${classes.slice(0, 12).join(", ")}${classes[12] ? ", …" : ""}`,
  ];
  const rows = columns[0]?.cells.map((_, n) => columns.map(({ cells }) => cells[n]));
  const headings = columns.map((column) => html`<${Heading} ...${column} spec=${spec} set=${set} />`);
  return html`
    <div id="preview" class=${isLoading ? "stale" : ""} aria-busy=${isLoading}>
      <${Problem} error=${problems && { message: problems }} />
      <p>${facts.filter(Boolean).join(", ")}</p>
      ${rows && html`<${Table} grid label="The first rows" headings=${headings} rows=${numbered(rows)} />`}
      ${picture && html`<img class="sample ${kind}" src="data:image/png;base64,${picture}" alt="Some of the ${NOUNS[kind]}" />`}
      ${text && html`<pre tabindex="0">${text}</pre>`}
      ${text && spec.model?.pretrained && html`<p class="muted">The first example, as the model sees it. It learns what is between ⟦ and ⟧.</p>`}
      ${rules.length > 0 && html`<p>Every synthetic row will keep: ${rules.map((rule) => html`<code class="rule">${rule}</code> `)}</p>`}
      ${warnings.map((warning) => html`<p class="warning"><${Prose} text=${warning} /></p>`)}
    </div>`;
}

const fakeIn = (type) => type?.match(/kind: (\w+)/)?.[1];

function Heading({ name, type, why, spec, set }) {
  const path = ["data", "columns", name];
  const given = valueAt(spec, path);
  const own = typeof given === "string" ? { type: given } : (given ?? {});
  const chosen = own.kind ? `fake ${own.kind}` : own.type === "auto" ? "" : (own.type ?? "");
  const found = fakeIn(type) ? `fake ${fakeIn(type)}` : type;
  const all = [...new Set([...TYPES, ...FAKES.map((kind) => `fake ${kind}`), chosen].filter(Boolean))];
  function pick(text) {
    const [type, kind] = text.split(" ");
    set(path, kind ? { type, kind } : type || undefined);
  }
  return html`
    <strong>${name}</strong>
    <div>
      ${set
        ? html`<${Select} aria-label="Type of ${name}" value=${chosen} onPick=${pick}
            options=${[["", chosen || !found ? "automatic" : `${found} (found)`], ...all]} />`
        : found}
    </div>
    <small>${why}</small>`;
}
