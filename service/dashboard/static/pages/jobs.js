import { asStep, linkTo, setQuery } from "../address.js";
import { getWithHeaders } from "../api.js";
import { changes, count, counted, number, time } from "../format.js";
import { usePoll, useSession, useTitle } from "../hooks.js";
import { Progress, States } from "../parts/summary.js";
import { Badge, Button, JobLink, Problem, Prose, Select, Table, groupLink, html } from "../view.js";

const STATES = ["queued", "running", "paused", "cancelling", "succeeded", "failed", "cancelled"];
const HEADINGS = ["Compare", "Job", "State", "Score", "Progress", "Alerts", "Reason", "Created"];
const PAGE = 50;
const listed = (text) => text?.split(",").filter(Boolean) ?? [];

export function JobsPage({ query }) {
  useTitle("Jobs");
  const [search, state] = [query.search ?? "", STATES.includes(query.state) ? query.state : ""];
  const cursors = listed(query.after).filter(asStep); // of the pages that have been passed
  const chosen = listed(query.chosen);
  const asked = { search: search || null, state: state || null, after: cursors.at(-1) };
  const { data, error, isStale } = usePoll(async (signal) => {
    const page = await getWithHeaders("/jobs", { ...asked, limit: PAGE, count: true }, signal);
    return { ...asked, ...page, total: Number(page.headers.get("X-Total-Count")) };
  }, [asked]);

  const turnTo = (passed) => setQuery({ after: passed.join() });
  function tick(job) {
    const now = chosen.includes(job.id) ? chosen.filter((id) => id !== job.id) : [...chosen, job.id];
    setQuery({ chosen: now.join() }, { replace: true });
  }
  const row = (job) => ({
    key: job.id,
    cells: [
      html`<input type="checkbox" aria-label="Compare ${job.name ?? ""} ${job.id}"
        checked=${chosen.includes(job.id)} onChange=${() => tick(job)} />`,
      ...cells(job),
    ],
  });
  return html`
    <div class="row">
      <h1>Jobs</h1>
      <span class="grow muted" id="total">${data && counted(data.total, "job")}</span>
      <input type="search" aria-label="Search" placeholder="Name, id or group" maxlength="200" value=${search}
        onInput=${(event) => setQuery({ search: event.target.value, after: "" }, { replace: true })} />
      <${Select} aria-label="State" value=${state} options=${[["", "Any state"], ...STATES]}
        onPick=${(state) => setQuery({ state, after: "" })} />
      <${Button} disabled=${chosen.length < 2}
        onClick=${() => (location.hash = linkTo("/compare", { jobs: chosen.join() }))}>Compare<//>
    </div>
    <${Problem} error=${error} />
    ${data && html`
      <section class="card">
        ${data.items.length
          ? html`<${Table} headings=${HEADINGS} rows=${data.items.map(row)} />`
          : html`<${Empty} ...${data} query=${query} />`}
      </section>
      ${(cursors.length > 0 || data.next) && html`
        <div class="row">
          <${Button} disabled=${!cursors.length} onClick=${() => turnTo(cursors.slice(0, -1))}>Newer<//>
          <${Button} disabled=${!data.next} onClick=${() => isStale || turnTo([...cursors, data.next])}>Older<//>
          <span class="muted">Page ${cursors.length + 1}</span>
        </div>`}`}`;
}

function Empty({ total, search, state, query }) {
  const { canWrite } = useSession();
  if (total) {
    const first = html`<a href=${linkTo("/", { ...query, after: "" })}>the first page</a>`;
    return html`<p>This page is empty now. ${counted(total, `${state ?? ""} job`)} ${total > 1 ? "are" : "is"} on ${first} or after it.</p>`;
  }
  if (search || state) {
    return html`<p>No ${state} job${search && ` matches “${search}”`}. <a href="#/">See all jobs.</a></p>`;
  }
  return html`<p>There are no jobs. ${canWrite && html`<a href="#/new">Submit one.</a>`}</p>`;
}

function cells(job) {
  const [[score], alerts] = [job.scores, Object.entries(job.alerts)];
  const group = job.group && html`<a class="badge" href=${groupLink(job)}>${job.trial ? "search" : "sweep"}</a>`;
  return [
    html`<${JobLink} job=${job} /> ${group}
      <small class="muted">${[job.name && job.id, job.spec.init_from && (job.extends ? "extension" : "fork"), changes(job.overrides)].filter(Boolean).join(" · ")}</small>`,
    html`<span class="whole"><${States} job=${job} /></span>`,
    score && html`<span class=${score.rating}>${number(score.value, 3)}</span> <small class="muted whole">${score.name.replace("eval/", "")}</small>`,
    html`<${Progress} job=${job} />`,
    alerts.map(([severity, n]) => html`<${Badge} kind=${severity}>${count(n)} ${severity}<//> `),
    job.reason && !(job.reason_code === "completed" && job.targets.every(({ met }) => met)) && html`<${Prose} text=${job.reason} />`,
    html`<span class="whole">${time(job.created_at)}</span>`,
  ];
}
