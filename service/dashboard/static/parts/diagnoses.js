// The diagnoses of a job's incidents, and a form that has any other step replayed.

import { jobPath, pause, request } from "../api.js";
import { count, isFinished, number, percent } from "../format.js";
import { useAction, useSession } from "../hooks.js";
import { Badge, Button, Card, Problem, Prose, Table, html, numbered, useEffect, useRef } from "../view.js";

export function Diagnoses({ job, incidents, refresh }) {
  const [{ canWrite }, replay, exclusion, path] = [useSession(), useAction(), useAction(), jobPath(job.id)];

  function explain(event) {
    event.preventDefault();
    const step = Number(new FormData(event.target).get("step"));
    replay.run(async (signal, tell) => {
      let reply = await request("POST", `${path}/diagnoses`, { body: { step }, signal });
      while (reply.status === 202) {
        tell((await reply.json()).detail);
        await pause(500);
        reply = await request("GET", `${path}/diagnoses/${step}`, { signal });
      }
      return reply.json();
    });
  }

  /** A button that adds a diagnosis's culprits to `data.exclude`, if any is not there yet. */
  function excluder({ cause, examples }) {
    const excluded = job.spec.data.exclude ?? [];
    const added = examples.map(({ index }) => index).filter((index) => !excluded.includes(index));
    const body = { data: { exclude: [...excluded, ...added] } };
    const exclude = () => exclusion.run(() => request("PATCH", `${path}/spec`, { body }).then(refresh));
    const isOfUse = canWrite && cause === "data" && added.length > 0 && !isFinished(job);
    return isOfUse && html`<${Button} onClick=${exclude}>Train on without these examples<//>`;
  }

  const entries = incidents.map((it) => html`
    <${Entry} key=${it} ...${it} isOpen=${it === incidents.at(-1)}>${excluder(it)}<//>`);
  return html`
    <${Card} title="Diagnoses" id="diagnoses">
      <div class="stack">
        ${entries.length ? entries.reverse() : html`<p class="muted">It has had no incident.</p>`}
        <${Problem} error=${exclusion.error} />
        ${job.spec.privacy
          ? html`<p class="muted">A private job's batches are secret, so no step can be replayed.</p>`
          : canWrite && job.step > 0 && html`
            <form class="row" onSubmit=${explain}>
              <label>Step <input name="step" type="number" min="0" required /></label>
              <button>Explain</button>
            </form>`}
        <p role="status" class="muted">${replay.note}</p>
        <${Problem} error=${replay.error} />
        ${replay.result && html`<${Entry} ...${replay.result} isOpen />`}
      </div>
    <//>`;
}

/** Opens the newest diagnosis of that step, and scrolls to it. */
export function reveal(step) {
  const found = document.querySelector(`#diagnoses [data-step="${step}"]`);
  found.open = true;
  found.firstChild.focus();
  found.scrollIntoView({ block: "center" });
}

function Entry({ step, network, cause, layer, examples, layers, message, isOpen, children }) {
  const element = useRef();
  useEffect(() => void (element.current.open = isOpen), []); // after that, it is the reader's
  const byExample = examples.map((it) => [it.index, it.source, number(it.grad_norm)]);
  const byLayer = layers.map((it) => [it.name, number(it.grad_norm), percent(it.share)]);
  const table = (headings, rows) => rows.length > 0 && html`<${Table} headings=${headings} rows=${numbered(rows)} />`;
  return html`
    <details ref=${element} data-step=${step}>
      <summary>Step ${count(step)} <${Badge}>${cause}<//>${layer && ` ${network}/${layer}`}</summary>
      <p><${Prose} text=${message} /></p>
      <div class="columns">
        ${table(["Index", "Example", "Gradient norm"], byExample)}
        ${table(["Layer", "Gradient norm", "Share"], byLayer)}
      </div>
      ${children}
    </details>`;
}
