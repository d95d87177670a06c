// A search or a sweep as a whole.

import { linkTo } from "../address.js";
import { get, request } from "../api.js";
import { toYaml } from "../documents.js";
import { count, counted, isFinished, number, percent, setting } from "../format.js";
import { useAction, usePoll, useSession, useTitle } from "../hooks.js";
import { Dialog } from "../parts/dialog.js";
import { Progress } from "../parts/summary.js";
import { TrialCharts } from "../parts/trial-charts.js";
import { Badge, Button, Card, Facts, JobLink, Problem, Prose, Table, html, useState } from "../view.js";

const STUCK = ["no_worker", "no_matching_worker", "workers_unwell"];

export function GroupPage({ id }) {
  const { data: group, error, refresh } = usePoll((signal) => get(`/groups/${id}`, {}, signal), [id]);
  const [{ canWrite }, [isAsking, setAsking]] = [useSession(), useState(false)];
  const kind = group?.search ? "search" : "sweep";
  useTitle(group ? `${group.jobs[0]?.name ?? id}: ${kind}, ${group.state}` : "Group");
  if (error) return html`<div class="card"><${Problem} error=${error} /><a href="#/">See the jobs.</a></div>`;
  if (!group) return null;
  const { search, jobs, state } = group;
  const stuck = jobs.find((job) => STUCK.includes(job.reason_code));
  const cancel = () => request("POST", `/groups/${id}/cancel`).then(refresh);
  return html`
    <section class="card stack">
      <div class="row">
        <h1>${search ? "Search" : "Sweep"}${jobs[0]?.name && `: ${jobs[0].name}`}</h1>
        <${Badge}>${state}<//>
        <code class="muted grow">${id}</code>
        <a href=${linkTo("/compare", { jobs: id })}>Ranking and curves</a>
        ${canWrite && state === "running" && html`<${Button} onClick=${() => setAsking(true)}>Cancel<//>`}
      </div>
      <p><${Prose} text=${search?.reason ?? stuck?.reason} /></p>
      <${Facts} of=${facts(group)} />
      ${search?.plan.privacy && html`<p class="verdict warning">${search.plan.privacy.message}</p>`}
    </section>
    ${search && html`<${Findings} ...${group} />`}
    ${isAsking && html`
      <${Dialog} title="Cancel the ${kind}" isDangerous act=${cancel} onClose=${() => setAsking(false)}>
        <p>Its unfinished jobs stop, and no more begin. Those that have ended are kept.</p>
      <//>`}`;
}

function facts({ search, jobs, best, state }) {
  const ended = search?.trials.filter(({ outcome }) => !["running", "invalid"].includes(outcome)) ?? jobs.filter(isFinished);
  const most = state === "finished" ? ended.length : (search?.plan.trials ?? jobs.length);
  const [hours, plan] = [search?.device_hours, search?.plan];
  return {
    [search ? "Trials ended" : "Jobs ended"]: html`
      <progress max=${most} value=${ended.length} aria-label="Ended" /> ${ended.length} / ${most}`,
    Pruned: search?.trials.filter(({ outcome }) => outcome === "pruned").length,
    "Device hours": hours && number(hours, 2) + (plan.device_hours ? ` of ${plan.device_hours}` : ""),
    Goal: plan && `the ${plan.at === "best" ? "best" : "last"} ${plan.metric}, ${plan.ideal === null ? plan.order : `nearest to ${plan.ideal}`}`,
    Best: !search && best && html`<${JobLink} job=${{ id: best }} />`,
  };
}

function Findings({ search, jobs, best }) {
  const winner = search.trials.find(({ job }) => job && job === best);
  return html`
    <div class="columns">
      <${Best} trial=${winner} ...${search} />
      <${Importances} ...${search} />
    </div>
    <${TrialCharts} ...${search} best=${winner} />
    <${Trials} ...${search} jobs=${jobs} best=${winner} />`;
}

function Best({ trial, plan, best_spec, advice }) {
  const copying = useAction();
  if (!trial) return html`<${Card} title="Best spec"><p class="muted">No trial has finished with a score.</p><//>`;
  const text = toYaml(best_spec);
  // The clipboard is offered only to a page on HTTPS or on this machine.
  const copy = () => copying.run(() => navigator.clipboard.writeText(text).then(() => text));
  const tools = navigator.clipboard && html`<${Button} onClick=${copy}>${copying.result === text ? "Copied" : "Copy"}<//>`;
  return html`
    <${Card} title="Best spec" tools=${tools}>
      <p>
        <a href="#/jobs/${trial.job}">Trial ${trial.number}</a> reached ${plan.metric}${" "}
        <strong>${number(trial.value)}</strong> at step ${count(trial.step)}.
      </p>
      <p class="warning"><${Prose} text=${advice} /></p>
      <pre tabindex="0" id="best-spec">${text}</pre>
      <${Problem} error=${copying.error} />
    <//>`;
}

function Importances({ plan, importances }) {
  if (Object.keys(plan.space).length < 2) return null;
  const shares = Object.entries(importances);
  return html`
    <${Card} title="Which settings mattered">
      <p class="muted">
        ${shares.length
          ? "Each one's share in what sets the best trials apart. With few trials it is only a hint."
          : "This needs eight trials to have ended."}
      </p>
      <figure>
        ${shares.map(([field, share]) => html`
          <span class="bar-label" title=${field}>${percent(share)} ${field}</span>
          <span class="bar synthetic" style=${{ width: `${100 * share}%` }} />`)}
      </figure>
    <//>`;
}

function Trials({ plan, trials, jobs, best }) {
  const fields = Object.keys(plan.space);
  function row(trial) {
    const job = jobs.find(({ id }) => id === trial.job);
    const outcome = trial === best ? "best" : trial.outcome === "running" ? job.state : trial.outcome;
    const needsWords = ["failed", "invalid", "ruined"].includes(outcome);
    const cells = [
      job ? html`<a href="#/jobs/${job.id}">${trial.number}</a>` : trial.number,
      number(trial.value),
      ...fields.map((field) => setting(trial.settings[field])),
      html`<${Badge}>${outcome}<//>${needsWords && html`<small class="muted"><${Prose} text=${trial.reason} /></small>`}`,
      job && html`<${Progress} job=${job} />`,
    ];
    return { key: trial.number, cells };
  }
  return html`
    <${Card} title=${counted(trials.length, "trial")}>
      <${Table} headings=${["Trial", plan.metric, ...fields, "Outcome", "Progress"]} rows=${trials.map(row)} />
    <//>`;
}
