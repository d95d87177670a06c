import { asStep, setQuery } from "../address.js";
import { get, jobPath } from "../api.js";
import { toYaml } from "../documents.js";
import { count } from "../format.js";
import { asJson, useCheckpointFile, useFollowed, usePoll, useTitle } from "../hooks.js";
import { Controls } from "../parts/controls.js";
import { Curves } from "../parts/curves.js";
import { Diagnoses } from "../parts/diagnoses.js";
import { ConfusionMap, LayerMap } from "../parts/heat-maps.js";
import { Log } from "../parts/log.js";
import { Alerts, History, Targets } from "../parts/records.js";
import { Histograms, SyntheticRows } from "../parts/report.js";
import { GetResults } from "../parts/results.js";
import { Nearest, Samples } from "../parts/samples.js";
import { Scores } from "../parts/scores.js";
import { Summary } from "../parts/summary.js";
import { Problem, html } from "../view.js";

const MOST_ALERTS = 500;
const MOST_DIAGNOSES = 50;

export function JobPage({ id, query }) {
  const { data, error, refresh } = usePoll(
    (signal) => Promise.all(["", "/checkpoints"].map((it) => get(jobPath(id) + it, {}, signal))),
    [id],
  );
  const [job, saved] = data ?? [];
  useTitle(job ? `${job.name ?? job.id}: ${job.state}` : "Job");
  if (error) return html`<div class="card"><${Problem} error=${error} /><a href="#/">See the jobs.</a></div>`;
  return job && html`<${Job} job=${job} checkpoints=${saved.items} query=${query} refresh=${refresh} />`;
}

function Job({ job, checkpoints, query, refresh }) {
  const alerts = useFollowed(job, "alerts", MOST_ALERTS);
  const diagnoses = useFollowed(job, "diagnoses", MOST_DIAGNOSES);
  const usual = checkpoints.find(({ step }) => step === job.result?.step) ?? checkpoints.at(-1);
  const pinned = checkpoints.find(({ step }) => step === asStep(query.step));
  // The scores, the samples and every button go by the checkpoint on the slider.
  const view = { job, checkpoints, pinned, shown: pinned ?? usual, refresh };
  const report = useCheckpointFile(job, view.shown, "report.json", asJson);
  const causes = html`<${Diagnoses} key="causes" job=${job} incidents=${diagnoses} refresh=${refresh} />`;
  return html`
    <section class="card stack">
      <${Summary} job=${job} />
      <${Slider} ...${view} usual=${usual} asked=${asStep(query.step)} />
      <${Controls} ...${view} />
    </section>
    <div class="columns">
      <div class="stack"><${Scores} ...${view} /></div>
      <div class="stack">
        ${report && html`<${SyntheticRows} job=${job} ...${report} />`}
        <${Samples} ...${view} />
        <${ConfusionMap} ...${view} />
        <${GetResults} ...${view} />
        <${Nearest} ...${view} />
      </div>
    </div>
    ${diagnoses.length > 0 && causes}
    ${report && html`<${Histograms} ...${report} />`}
    <div class="columns">
      <${Alerts} alerts=${alerts} diagnoses=${diagnoses} />
      <${Targets} job=${job} />
    </div>
    <${Curves} job=${job} alerts=${alerts} checkpoints=${checkpoints} query=${query} />
    <${LayerMap} job=${job} />
    ${!diagnoses.length && causes}
    <div class="columns"><${Log} job=${job} /><${History} job=${job} /></div>
    <details class="card"><summary>Spec</summary><pre tabindex="0">${toYaml(job.spec)}</pre></details>`;
}

/** At its usual place it follows the newest checkpoint, or shows the result. */
function Slider({ job, checkpoints, shown, pinned, usual, asked }) {
  if (!shown) return null;
  const notes = [
    shown.step === job.result?.step && "the result",
    shown.best && "best",
    !shown.healthy && "unhealthy",
  ];
  const text = [`Step ${count(shown.step)}`, ...notes.filter(Boolean)].join(", ");
  function move(event) {
    const chosen = checkpoints[event.target.value];
    setQuery({ step: chosen === usual ? "" : chosen.step }, { replace: true });
  }
  return html`
    <div class="row">
      <label class="slider">Checkpoint
        <input type="range" min="0" max=${checkpoints.length - 1} value=${checkpoints.indexOf(shown)}
          aria-valuetext=${text} disabled=${checkpoints.length < 2} onInput=${move} />
      </label>
      <span id="checkpoint">${text}</span>
      ${asked !== undefined && !pinned && html`<span class="warning">Step ${count(asked)} is no longer kept.</span>`}
    </div>`;
}
