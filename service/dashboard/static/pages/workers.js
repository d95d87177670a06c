import { getWithHeaders } from "../api.js";
import { usePoll, useTitle } from "../hooks.js";
import { JobLink, Problem, Prose, Table, html } from "../view.js";

const HEADINGS = ["Name", "Devices", "Job", "Last seen", "Pool", "Build"];

export function WorkersPage() {
  useTitle("Workers");
  const { data, error } = usePoll((signal) => getWithHeaders("/workers", {}, signal), []);
  const now = new Date(data?.headers.get("Date")); // by the server's clock, as `last_seen_at` is
  const rows = data?.items.map((worker) => ({ key: worker.id, cells: cells(worker, now) }));
  return html`
    <h1>Workers</h1>
    <${Problem} error=${error} />
    ${rows && html`
      <section class="card">
        ${rows.length
          ? html`<${Table} headings=${HEADINGS} rows=${rows} />`
          : html`<p>No worker is connected. Start one with <code>gradrail worker</code>.</p>`}
      </section>`}`;
}

function cells(worker, now) {
  const seconds = Math.max(Math.round((now - new Date(worker.last_seen_at)) / 1000), 0);
  const unwell = html`<span class="error">Unwell. <${Prose} text=${worker.trouble} /></span>`;
  const job = html`<${JobLink} job=${{ id: worker.job, name: worker.job_name }} />`;
  return [
    html`${worker.name} <code class="muted">${worker.id}</code>`,
    `${worker.replicas} × ${worker.accelerator}, ${worker.engine}${worker.allow_code ? ", runs code" : ""}`,
    worker.job ? job : worker.trouble ? unwell : "idle",
    html`<time class="whole" datetime=${worker.last_seen_at}>${seconds} s ago</time>`,
    worker.pool,
    worker.build,
  ];
}
