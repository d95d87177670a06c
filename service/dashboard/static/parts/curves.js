// Which charts a job has, and what is marked on them.

import { setQuery } from "../address.js";
import { get, jobPath } from "../api.js";
import { changes } from "../format.js";
import { usePoll } from "../hooks.js";
import { Select, html, useRef } from "../view.js";
import { Board, windowOf } from "./board.js";

const CHARTS = [
  { title: "Loss", names: /\/loss$/ },
  { title: "Wasserstein estimate", names: /^wasserstein$/ },
  { title: "Fréchet distance", names: /^eval\/frechet_/ },
  { title: "Fréchet distance in DINOv2", names: /^eval\/fd_dinov2$/ },
  { title: "Kernel distance in DINOv2", names: /^eval\/kd_dinov2/ },
  { title: "Augmentation", names: /^(augment\/strength|critic\/sign)$/ },
  { title: "Detection", names: /^eval\/detection$/ },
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

export function Curves({ job, alerts, checkpoints, query }) {
  const buckets = useBuckets(job, windowOf(query));
  if (!buckets || !(job.step || buckets.names.length)) return null;
  const { current, superseded, names } = buckets;
  const marks = marksOf(job, alerts, checkpoints);
  const extra = names.includes(query.also) ? query.also : "";
  const lines = (metrics) => metrics.map((metric) => ({ name: metric, metric, buckets: current, superseded }));
  // How many of a private job's examples are clipped is secret, and a rate of 0 would mislead.
  const usual = CHARTS.filter(({ title }) => !(job.spec.privacy && title === "Clip rate"));
  const wanted = [
    ...usual.map((chart) => ({ ...chart, lines: lines(names.filter((name) => chart.names.test(name))) })),
    ...ownMetrics(job, names)
      .filter((title) => title !== extra)
      .map((title) => ({ title, lines: lines([title, `eval/${title}`].filter((name) => names.includes(name))) })),
    { title: extra, lines: lines(extra ? [extra] : []) },
  ];
  const charts = wanted.filter((chart) => chart.lines.length).map((chart) => ({ ...chart, marks }));
  const also = html`
    <label>Also show${" "}
      <${Select} value=${extra} options=${[["", "none"], ...names.toSorted()]} onPick=${(also) => setQuery({ also })} />
    </label>`;
  return html`<${Board} charts=${charts} query=${query} version=${[buckets.key, marks]} tools=${also} />`;
}

function useBuckets(job, asked) {
  const last = useRef({});
  return usePoll(async (signal) => {
    const key = JSON.stringify([job.updated_at, asked]);
    if (key === last.current.key) return last.current;
    // Steps are superseded only when an attempt ends, and finding them is slower.
    const era = JSON.stringify([job.attempt, job.state, job.actions.length, asked]);
    const isNewEra = era !== last.current.era;
    const { items } = await get(`${jobPath(job.id)}/metrics`, { ...asked, superseded: isNewEra }, signal);
    const current = items.filter((bucket) => !bucket.superseded);
    const superseded = isNewEra ? items.filter((bucket) => bucket.superseded) : last.current.superseded;
    const names = [...current, ...superseded].flatMap((bucket) =>
      Object.keys(bucket).filter((name) => bucket[name].constructor === Object),
    );
    return (last.current = { key, era, current, superseded, names: [...new Set(names)] });
  }, [asked]).data;
}

/** Returns the names of the metrics that a job's own loss reports. */
function ownMetrics({ spec }, names) {
  if (spec.model.architecture !== "custom" || spec.task === "wgan") return [];
  const isCharted = (name) => CHARTS.some((chart) => chart.names.test(name));
  return names
    .filter((name) => !/\/|^(skipped|step_ms)$/.test(name) && !isCharted(name))
    .slice(0, MOST_OWN_CHARTS);
}

const marksOf = (job, alerts, checkpoints) => [
  ...checkpoints.map(({ step }) => ({ kind: "checkpoint", step, text: `Checkpoint at step ${step}` })),
  ...job.tunings
    .filter(({ step }) => step)
    .map(({ step, patch }) => ({ kind: "tuning", step, text: `Tuned at step ${step}: ${changes(patch)}` })),
  ...alerts.map(({ kind, severity, step, message }) => ({
    kind: kind === "rollback" ? kind : severity === "critical" ? severity : "warning",
    step,
    text: `${kind}: ${message}`,
  })),
];
