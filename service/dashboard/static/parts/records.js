// A job's alerts, its targets, and who has steered it.

import { changes, count, number, time } from "../format.js";
import { Badge, Button, Card, Prose, Table, html, numbered } from "../view.js";
import { reveal } from "./diagnoses.js";

export function Alerts({ alerts, diagnoses }) {
  if (!alerts.length) return null;
  const row = ({ kind, severity, step, message, diagnosis }) => [
    html`<${Badge} kind=${severity}>${kind}<//>`,
    count(step),
    html`<${Prose} text=${message} /> ${diagnoses.some((it) => it.step === diagnosis) &&
      html`<${Button} class="link" onClick=${() => reveal(diagnosis)}>See the cause<//>`}`,
  ];
  return html`
    <${Card} title="Alerts" id="alerts">
      <${Table} tall label="Alerts" headings=${["Kind", "Step", "Message"]} rows=${numbered(alerts.map(row)).reverse()} />
    <//>`;
}

export function Targets({ job }) {
  const rows = Object.entries(job.spec.targets).map(([metric, { min, max }]) => {
    const measured = job.targets.find((target) => target.metric === metric);
    const now = metric === "device_hours" ? job.device_hours : job.latest[metric];
    const outcome = measured ? html`<${Badge}>${measured.met ? "met" : "missed"}<//>` : "open";
    return [metric, number(min), number(max), number(measured ? measured.value : now), outcome];
  });
  return rows.length > 0 && html`
    <${Card} title="Targets">
      <${Table} headings=${["Metric", "Min", "Max", "Value", "Outcome"]} rows=${numbered(rows)} />
    <//>`;
}

export function History({ job }) {
  const all = [{ at: job.created_at, by: job.submitted_by, action: "submit", detail: {} }, ...job.actions];
  const rows = all.map((it) => [time(it.at), `${it.action} ${changes(it.detail)}`, it.by]);
  return html`
    <${Card} title="History">
      <${Table} tall label="History" headings=${["When", "What", "Who"]} rows=${numbered(rows)} />
    <//>`;
}
