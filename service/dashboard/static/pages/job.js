import { follower, get, jobPath } from "../api.js";
import { badge, button, card, fill, h, table } from "../dom.js";
import { changes, count, number, time } from "../format.js";
import { controls } from "../parts/controls.js";
import { curves } from "../parts/curves.js";
import { diagnoses } from "../parts/diagnoses.js";
import { confusionMap, layerMap } from "../parts/heat-maps.js";
import { logPanel } from "../parts/log.js";
import { samples } from "../parts/samples.js";
import { summary } from "../parts/summary.js";

export function jobPage(main, context) {
  const path = jobPath(context.id);
  const alerts = [];
  const followAlerts = follower(`${path}/alerts`, alerts);
  const [head, alertList, targetList, actionList] = [0, 1, 2, 3].map(() => h("div"));
  const spec = h("pre", { tabIndex: 0 });
  const [steer, charts, pictures, log] = [
    controls(context),
    curves(context),
    samples(path),
    logPanel(path),
  ];
  const [causes, layers, confusion] = [diagnoses, layerMap, confusionMap].map((part) =>
    part(path, context),
  );
  const targets = card("Targets", targetList);
  const parts = [
    h("section.card.stack", {}, head, steer.element),
    h(
      "div.columns",
      {},
      pictures.element,
      confusion.element,
      h("div.stack", {}, card("Alerts", alertList), targets),
    ),
    causes.element,
    charts.element,
    layers.element,
    h("div.columns", {}, log.element, card("History", actionList)),
    h("details.card", {}, h("summary", {}, "Spec"), spec),
  ];

  return async () => {
    const job = await get(path);
    const [{ items: checkpoints }] = await Promise.all([
      get(`${path}/checkpoints`),
      followAlerts(),
      log.refresh(),
      causes.refresh(),
    ]);
    if (context.signal.aborted) return;
    if (!head.isConnected) main.append(...parts);
    document.title = `${job.name ?? job.id}: ${job.state} · Gradrail`;
    fill(head, job, summary);
    fill(alertList, [alerts.length, causes.steps()], () => alertTable(alerts, causes));
    fill(targetList, [job.targets, job.finished_at ?? job.latest], () => targetTable(job));
    fill(actionList, job.actions, () => actionTable(job));
    fill(spec, job.spec, () => JSON.stringify(job.spec, null, 2));
    targets.hidden = !Object.keys(job.spec.targets).length;
    steer.update(job, checkpoints);
    log.show();
    causes.show(job);
    await Promise.all([pictures.update(checkpoints), charts.update(job, alerts, checkpoints)]);
    await Promise.all([layers.update(job), confusion.update(job, checkpoints)]);
  };
}

function alertTable(alerts, causes) {
  const link = ({ diagnosis }) =>
    causes.steps().includes(diagnosis) &&
    button("See the cause", () => causes.reveal(diagnosis), { className: "link" });
  const row = (alert) => [
    badge(alert.kind, alert.severity),
    count(alert.step),
    [`${alert.message} `, link(alert)],
  ];
  if (!alerts.length) return h("p.muted", {}, "None.");
  const list = table(["Kind", "Step", "Message"], alerts.slice(-500).reverse().map(row));
  list.style.maxHeight = "16rem";
  return Object.assign(list, { tabIndex: 0, id: "alerts" });
}

function targetTable(job) {
  const rows = Object.entries(job.spec.targets).map(([metric, { min, max }]) => {
    const measured = job.targets.find((target) => target.metric === metric);
    const now = metric === "device_hours" ? job.device_hours : job.latest[metric];
    const outcome = measured ? badge(measured.met ? "met" : "missed") : "open";
    return [metric, number(min), number(max), number(measured ? measured.value : now), outcome];
  });
  return table(["Metric", "Min", "Max", "Value", "Outcome"], rows);
}

function actionTable(job) {
  const all = [
    { at: job.created_at, by: job.submitted_by, action: "submit", detail: {} },
    ...job.actions,
  ];
  return table(
    ["When", "What", "Who"],
    all.map((it) => [time(it.at), `${it.action} ${changes(it.detail)}`, it.by]),
  );
}
