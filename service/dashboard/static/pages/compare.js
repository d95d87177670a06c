import { setQuery } from "../address.js";
import { get, jobPath } from "../api.js";
import { changes, count, counted, number, setting } from "../format.js";
import { usePoll, useTitle } from "../hooks.js";
import { Board, windowOf } from "../parts/board.js";
import { Progress, States } from "../parts/summary.js";
import { Card, JobLink, Problem, Select, Table, html, useMemo, useState } from "../view.js";

const MOST_CURVES = 16;
const ORDERS = [["", "best first"], ["lowest", "lowest first"], ["highest", "highest first"]];
const EVALUATIONS = [["last", "at the last evaluation"], ["best", "at the best evaluation"]];
const ALWAYS_DRAWN = /^(?!eval).*(\/loss|\/grad_norm|wasserstein)$/;

export function ComparePage({ query }) {
  useTitle("Compare");
  const { metric, order, at } = query;
  const asked = { job: (query.jobs ?? "").split(","), metric, order, at, skip_missing: true };
  const { data: found, error } = usePoll((signal) => get("/comparison", asked, signal), [asked]);
  if (error) {
    const again = (metric || order || at) && html`<a href="#/compare?jobs=${query.jobs}">Rank by the usual score.</a>`;
    return html`<div class="card"><${Problem} error=${error} />${again || html`<a href="#/">See the jobs.</a>`}</div>`;
  }
  if (!found) return null;
  const jobs = found.items.map(({ job }) => job);
  const names = [...new Set([found.metric, ...jobs.flatMap((job) => Object.keys(job.latest))])];
  // A job keeps its colour when its rank changes.
  const drawn = jobs.slice(0, MOST_CURVES).sort((a, b) => labelOf(a).localeCompare(labelOf(b), "en", { numeric: true }));
  return html`
    <div class="row">
      <h1 class="grow">Compare ${counted(jobs.length, "job")}</h1>
      ${query.jobs === jobs[0].group && html`<a href="#/groups/${query.jobs}">The whole ${jobs[0].trial ? "search" : "sweep"}</a>`}
      <label>Rank by${" "}
        <${Select} value=${metric ?? found.metric} options=${names.filter((name) => name !== "step").sort()}
          onPick=${(metric) => setQuery({ metric, order: "" })} />
      </label>
      <${Select} aria-label="Order" value=${order ?? ""} options=${ORDERS} onPick=${(order) => setQuery({ order })} />
      <${Select} aria-label="Evaluation" value=${at ?? found.at} options=${EVALUATIONS} onPick=${(at) => setQuery({ at })} />
    </div>
    ${found.missing.length > 0 &&
      html`<p class="warning" role="status">Left out, since deleted or not known: ${found.missing.join(", ")}.</p>`}
    <${Card} title="Ranking"><${Ranking} ...${found} drawn=${drawn} /><//>
    <${Curves} jobs=${drawn} query=${query} isCut=${jobs.length > drawn.length}
      metrics=${names.filter((name) => name === found.metric || ALWAYS_DRAWN.test(name))} />`;
}

function labelOf(job) {
  const own = job.group && changes(job.overrides);
  return own ? `${own} (${job.id.slice(0, 6)})` : `${job.name ?? ""} ${job.id.slice(0, 6)}`.trim();
}

const Swatch = ({ place }) => html`<span class="swatch" style=${{ color: `var(--series-${place})` }} />`;

function Ranking({ items, metric, order, ideal, at, fields, drawn }) {
  const row = ({ job, value, step, settings }, place) => ({
    key: job.id,
    cells: [
      value === null ? "" : place + 1,
      html`<span class="whole">${drawn.includes(job) && html`<${Swatch} place=${drawn.indexOf(job)} />`}
        <${JobLink} job=${job} /></span> ${job.name && html`<code class="muted">${job.id.slice(0, 6)}</code>`}`,
      number(value ?? "not measured") + (at === "best" && step ? ` at step ${count(step)}` : ""),
      ...fields.map((field) => setting(settings[field])),
      html`<${States} job=${job} />`,
      html`<${Progress} job=${job} />`,
    ],
  });
  const best = `${metric} (${ideal === null ? order : `nearest to ${ideal}`} first)`;
  const headings = ["Rank", "Job", best, ...fields, "State", "Progress"];
  return html`<${Table} headings=${headings} rows=${items.map(row)} />`;
}

function Curves({ jobs, metrics, query, isCut }) {
  const [hidden, setHidden] = useState([]);
  const cache = useMemo(() => new Map(), []);
  const asked = { ...windowOf(query), metric: metrics.slice(0, 100) };
  async function buckets(job, signal) {
    const key = JSON.stringify([job.updated_at, asked]);
    if (cache.get(job.id)?.key !== key) {
      const { items } = await get(`${jobPath(job.id)}/metrics`, asked, signal).catch((error) =>
        error.status === 404 ? { items: [] } : Promise.reject(error), // it has just been deleted
      );
      cache.set(job.id, { key, items });
    }
    return cache.get(job.id).key;
  }
  const { data: version } = usePoll(
    async (signal) => `${await Promise.all(jobs.map((job) => buckets(job, signal)))}`,
    [asked, jobs.map(({ id }) => id)],
  );
  const toggle = ({ id }) => setHidden(hidden.includes(id) ? hidden.filter((it) => it !== id) : [...hidden, id]);
  const lines = (metric) =>
    jobs
      .map((job, place) => ({ id: job.id, name: labelOf(job), metric, place, buckets: cache.get(job.id)?.items ?? [] }))
      .filter(({ id }) => !hidden.includes(id));
  const charts = metrics.map((title) => ({
    title,
    lines: lines(title),
    log: title.endsWith("/grad_norm"),
    isKeyed: false,
    isBanded: jobs.length - hidden.length < 4,
  }));
  return html`
    <${Board} charts=${version ? charts : null} query=${query} version=${[version, hidden, jobs.map(labelOf)]}>
      <div class="card legend" role="group" aria-label="Legend">
        ${jobs.map((job, place) => html`
          <button type="button" key=${job.id} aria-pressed=${!hidden.includes(job.id)} onClick=${() => toggle(job)}>
            <${Swatch} place=${place} />${labelOf(job)}
          </button>`)}
        ${isCut && html`<span class="muted">The best ${MOST_CURVES} are drawn.</span>`}
      </div>
    <//>`;
}
