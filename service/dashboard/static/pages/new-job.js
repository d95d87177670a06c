// Starts a job, a sweep or a search, from a form or from YAML. Both are views of one draft.

import { linkTo } from "../address.js";
import { send } from "../api.js";
import { toYaml, withValue } from "../documents.js";
import { counted } from "../format.js";
import { useAction, useLoad, useSession, useTitle } from "../hooks.js";
import { DataChooser, withUpload } from "../parts/data-chooser.js";
import { Settings, Sweep, gridOf } from "../parts/job-form.js";
import { Preview, usePreview } from "../parts/preview.js";
import { Search, searchOf } from "../parts/search-form.js";
import { Button, Card, Problem, Prose, html, useMemo, useState } from "../view.js";

const DRAFT = "gradrail-draft";
const TYPING_MS = 300;
// `text` is set while the YAML has been edited, and `edition` counts the spec's replacements.
const BLANK = { spec: {}, text: null, isYaml: false, sweep: [], search: null, edition: 0 };
const EXAMPLE = "task: wgan\ndata: {builtin: digits}\nsteps: 2000";

export function NewJobPage() {
  useTitle("New job");
  return useSession().canWrite
    ? html`<${NewJob} />`
    : html`<p class="card">Starting a job needs a token with the role <code>write</code>.</p>`;
}

function NewJob() {
  const [draft, change] = useDraft();
  const [uploading, submission] = [useAction(), useAction()];
  const grid = gridOf(draft.sweep);
  const group = draft.search ? { search: searchOf(draft.search) } : grid && { sweep: grid };
  const check = useCheck(draft.text ?? draft.spec, group);
  const spec = (draft.text !== null && check.data?.document) || draft.spec;
  const preview = usePreview(spec);
  const key = useMemo(() => crypto.getRandomValues(new Uint32Array(4)).join("-"), [draft]); // so that a retry makes one job

  const set = (path, value) => change({ spec: withValue(spec, path, value), text: null });
  const replace = (spec) => change((old) => ({ spec, text: null, edition: old.edition + 1 }));
  const isEmpty = !(draft.text ?? toYaml(spec)).trim();
  const isReadable = draft.text === null || isEmpty || (!check.isStale && check.data?.document);
  const isValid = !check.isStale && check.data?.spec && !check.data.detail;
  const isReady = isValid && !uploading.isBusy && !uploading.error && !preview.holdsBack;

  function submit(event) {
    event.preventDefault();
    if (!isReady || submission.isBusy) return;
    submission.run(async () => {
      const [path, body] = group ? ["/groups", { spec, ...group }] : ["/jobs", draft.text ?? spec];
      const { id } = await send("POST", path, { body, headers: { "Idempotency-Key": key } });
      location.hash = draft.search ? `/groups/${id}` : grid ? linkTo("/compare", { jobs: id }) : `/jobs/${id}`;
    });
  }

  const view = (text, isYaml) => html`
    <${Button} aria-pressed=${draft.isYaml === isYaml} disabled=${!isYaml && !isReadable}
      onClick=${() => change({ isYaml, spec: isEmpty ? {} : spec })}>${text}<//>`;
  const form = { spec, set, resolved: check.data?.spec, preview: preview.data };
  return html`
    <div class="row">
      <h1 class="grow">New job</h1>
      ${!isEmpty && html`<${Button} class="link" onClick=${() => (uploading.stop(), change({ ...BLANK, edition: draft.edition + 1 }))}>Start again<//>`}
      <div class="switch" role="group" aria-label="View">${view("Form", false)}${view("YAML", true)}</div>
    </div>
    <${Card} title="Data">
      <${DataChooser} spec=${spec} action=${uploading} onChoose=${(chosen) => replace(withUpload(spec, chosen))} />
      ${!uploading.isBusy && !uploading.error && html`<${Preview} ...${preview} spec=${spec} set=${draft.isYaml ? null : set} />`}
    <//>
    <form class="stack" onSubmit=${submit}>
      ${draft.isYaml
        ? html`<${Yaml} text=${draft.text ?? toYaml(spec)} resolved=${check.data?.spec} onEdit=${(text) => change({ text, spec })} />`
        : spec.task && html`<${Settings} key=${draft.edition} ...${form} replace=${replace} />`}
      ${!isEmpty && !draft.sweep.length && html`<${Search} form=${draft.search} plan=${check.data?.plan} onChange=${(search) => change({ search })} />`}
      ${!isEmpty && !draft.search && html`<${Sweep} rows=${draft.sweep} resolved=${form.resolved} onChange=${(sweep) => change({ sweep })} />`}
      <div class="row">
        <button class="primary" disabled=${!isReady}>${draft.search ? "Start the search" : grid && isValid ? `Submit ${counted(check.data.jobs, "job")}` : "Submit"}</button>
        <p role="status" class="grow">
          ${isEmpty
            ? html`<span class="muted">Choose the data first.</span>`
            : html`<${Status} check=${check} isReady=${isReady} preview=${preview} />`}
        </p>
      </div>
      <${Problem} error=${submission.error} />
    </form>`;
}

const Yaml = ({ text, resolved, onEdit }) => html`
  <div class="columns">
    <${Card} title="Spec, in YAML or JSON">
      <textarea aria-label="Spec" rows="18" spellcheck=${false} placeholder=${EXAMPLE} value=${text}
        onInput=${(event) => onEdit(event.target.value)} />
    <//>
    <${Card} title="With its defaults"><pre tabindex="0">${resolved && toYaml(resolved)}</pre><//>
  </div>`;

function Status({ check: { data, error, isStale }, isReady, preview }) {
  const say = (kind, text) => html`<span class=${kind}><${Prose} text=${text} /></span>`;
  if (isStale) return say("muted", "Checking…");
  if (error || data.detail) return say("error", error?.message ?? data.detail);
  if (!isReady) return preview.isLoading ? say("muted", "Reading the data…") : say("error", "The data above is not ready.");
  return say(data.warnings.length ? "warning" : "met", ["The spec is valid.", ...data.warnings].join(" "));
}

/** The server's validation, with the number of `jobs` that a sweep would make, or a search's `plan`. */
function useCheck(body, group) {
  return useLoad(async (signal) => {
    const found = await send("POST", "/validations", { body, signal });
    if (!(group && found.spec)) return found;
    const asked = { body: { spec: found.document, ...group }, query: { dry_run: true }, signal };
    return send("POST", "/groups", asked).then(
      (answer) => (group.search ? { ...found, plan: answer } : { ...found, jobs: answer.length }),
      (error) => (error.status === 422 ? { ...found, detail: error.message } : Promise.reject(error)),
    );
  }, [body, group], TYPING_MS);
}

/** The draft outlives a reload and a visit to another page, but not signing out. */
function useDraft() {
  const [draft, setDraft] = useState(() => {
    const kept = sessionStorage.getItem(DRAFT) ?? "";
    return kept.startsWith('{"spec"') ? JSON.parse(kept) : BLANK;
  });
  const change = (changes) =>
    setDraft((old) => {
      const now = { ...old, ...(changes instanceof Function ? changes(old) : changes) };
      sessionStorage.setItem(DRAFT, JSON.stringify(now));
      return now;
    });
  return [draft, change];
}
