// Which charts a job has, and what is marked on them.

import { get, jobPath } from "../api.js";
import { h, labelled, options } from "../dom.js";
import { changes } from "../format.js";
import { board } from "./board.js";

const CHARTS = [
  { title: "Loss", names: /\/loss$/ },
  { title: "Wasserstein estimate", names: /^wasserstein$/ },
  { title: "Gradient penalty", names: /^penalty$/ },
  { title: "Accuracy", names: /^((eval\/)?accuracy|eval\/(balanced_accuracy|auc))$/ },
  { title: "Error", names: /^eval\/(rmse|mae)$/ },
  { title: "R²", names: /^eval\/r2$/ },
  ...["Critic", "Generator", "Model"].map((network) => ({
    title: `${network} gradient norm and threshold`,
    names: new RegExp(`^${network.toLowerCase()}/(grad_norm|clip_threshold)$`),
    log: true,
  })),
  { title: "Clip rate", names: /\/clip_rate$/ },
  { title: "Privacy spent", names: /^privacy\/epsilon$/ },
];

const MOST_OWN_CHARTS = 6;

/** Returns the names of the metrics that a job's own loss reports. */
function ownMetrics({ spec }, names) {
  if (spec.model.architecture !== "custom" || spec.task === "wgan") return [];
  const isCharted = (name) => CHARTS.some((chart) => chart.names.test(name));
  return names
    .filter((name) => !/\/|^(skipped|step_ms)$/.test(name) && !isCharted(name))
    .slice(0, MOST_OWN_CHARTS);
}

export function curves(context) {
  const path = `${jobPath(context.id)}/metrics`;
  const extra = h("select", { onchange: () => context.refreshNow() }, options([["", "none"]]));
  const charts = board(context, labelled("Also show", extra));
  let current = {};
  let superseded = {};

  async function update(job, alerts, checkpoints) {
    const query = charts.query();
    const key = JSON.stringify([job.updated_at, query]);
    // Steps are superseded only when an attempt ends, and finding them is slower.
    const era = JSON.stringify([job.attempt, job.state, job.actions.length, query]);
    if (key !== current.key) {
      const { items } = await get(path, { ...query, superseded: era !== superseded.era });
      current = { key, items: items.filter((bucket) => !bucket.superseded) };
      if (era !== superseded.era)
        superseded = { era, items: items.filter((bucket) => bucket.superseded) };
    }
    const all = [...current.items, ...superseded.items];
    const names = [
      ...new Set(
        all.flatMap((bucket) =>
          Object.keys(bucket).filter((name) => bucket[name].constructor === Object),
        ),
      ),
    ];
    const offered = [...extra.options].map((option) => option.value);
    extra.append(...options(names.filter((name) => !offered.includes(name)).map((name) => [name])));
    const marks = marksOf(job, alerts, checkpoints);
    const line = (metric) => ({
      name: metric,
      metric,
      buckets: current.items,
      superseded: superseded.items,
    });
    const wanted = [
      ...CHARTS.map((chart) => ({
        ...chart,
        lines: names.filter((name) => chart.names.test(name)).map(line),
      })),
      ...ownMetrics(job, names).map((title) => ({
        title,
        lines: [title, `eval/${title}`].filter((name) => names.includes(name)).map(line),
      })),
      { title: extra.value, lines: extra.value ? [line(extra.value)] : [] },
    ];
    const drawn = wanted
      .filter((chart) => chart.lines.length)
      .map((chart) => ({ ...chart, marks }));
    await charts.draw(drawn, [key, marks, extra.value]);
  }

  return { element: charts.element, update };
}

const marksOf = (job, alerts, checkpoints) => [
  ...checkpoints.map(({ step }) => ({
    kind: "checkpoint",
    step,
    text: `Checkpoint at step ${step}`,
  })),
  ...job.tunings
    .filter(({ step }) => step)
    .map(({ step, patch }) => ({
      kind: "tuning",
      step,
      text: `Tuned at step ${step}: ${changes(patch)}`,
    })),
  ...alerts.slice(-500).map(({ kind, severity, step, message }) => ({
    kind: kind === "rollback" ? kind : severity === "critical" ? severity : "warning",
    step,
    text: `${kind}: ${message}`,
  })),
];
