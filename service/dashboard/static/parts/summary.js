// A job at a glance.

import { changes, count, counted, number, time } from "../format.js";
import { Badge, Facts, JobLink, Prose, groupLink, html } from "../view.js";

export const Progress = ({ job }) => html`
  <span class="whole">
    <progress max=${job.spec.steps} value=${job.step} aria-label="Steps" />
    ${` ${count(job.step)} / ${count(job.spec.steps)}`}
  </span>`;

export const States = ({ job: { state, reason_code, verdict } }) =>
  html`<${Badge}>${reason_code === "pruned" ? reason_code : state}<//> ${verdict.status !== "unknown" && html`<${Badge}>${verdict.status}<//>`}`;

export function Summary({ job }) {
  const { verdict } = job;
  // A model is `good` once it beats the trivial one, which may still be a long way from usable.
  const poor = verdict.status === "good" ? job.scores.filter(({ rating }) => rating === "poor") : [];
  const isEarlier = verdict.step !== null && verdict.step < (job.result?.step ?? job.step);
  return html`
    <div class="row">
      <h1>${job.name ?? job.id}</h1>
      <${States} job=${job} />
      <code class="muted">${job.id}</code>
    </div>
    <p id="verdict" class="verdict ${poor.length ? "doubtful" : verdict.status}">
      ${isEarlier && `At step ${count(verdict.step)}: `}<${Prose} text=${verdict.message} />
      ${poor.map((it) => ` But its ${it.name.replace("eval/", "")} is poor: ${number(it.value, 2)}, where ${it.good} is good.`)}
    </p>
    ${job.reason && html`<p class=${job.state === "failed" ? "failed" : ""}><${Prose} text=${job.reason} /></p>`}
    <${Facts} of=${facts(job)} />`;
}

function facts(job) {
  const { spec, latest } = job;
  const [origin, privacy] = [spec.init_from, spec.privacy];
  return {
    Step: html`<${Progress} job=${job} />`,
    Task: `${spec.task}, ${spec.model.architecture}`,
    "Code digest": spec.code && html`<code title=${spec.code.dataset}>${spec.code.dataset.slice(0, 12)}</code>`,
    "Step time": latest.step_ms && `${number(latest.step_ms, 3)} ms`,
    Attempt: job.attempt > 1 && job.attempt,
    Engine: job.engine && job.engine + (spec.resources.sharding === "full" ? ", sharded" : ""),
    Hosts: spec.resources.hosts > 1 && spec.resources.hosts,
    Workers: job.workers.length && html`<a href="#/workers">${job.workers.join(", ")}</a>`,
    "Device hours": job.device_hours && number(job.device_hours, 2),
    "ε spent": privacy && `${number(job.epsilon_spent, 3)} of ${privacy.epsilon}, at δ ${number(privacy.delta)}`,
    "Learning rates and thresholds":
      job.backoff !== 1 && `${number(job.backoff)} × the spec's, after ${counted(job.rollbacks, "rollback")}`,
    "Published as": job.published && spec.publish_as,
    [job.extends ? "Extends" : "Forked from"]: origin && html`<${JobLink} job=${{ id: origin.job }} /> at step ${count(origin.step)}`,
    [job.trial ? `Trial ${job.trial} of search` : "Sweep"]: job.group && html`<a href=${groupLink(job)}>${job.group}</a>`,
    [job.group ? "Its values" : "Changed"]: changes(job.overrides) || (origin && "nothing"),
    Created: time(job.created_at),
  };
}
