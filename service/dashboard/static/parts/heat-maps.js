// Each layer's statistics over the steps, and a classifier's confusion matrix.

import { get, jobPath } from "../api.js";
import { count, number } from "../format.js";
import { asJson, useCheckpointFile, usePoll } from "../hooks.js";
import { Card, Select, html, useRef, useState } from "../view.js";
import { Plot, colour, plain } from "./plot.js";

const POINTS = 200;
const STATISTICS = [
  ["grad_norm", "Gradient norm"],
  ["update_ratio", "Update / weight"],
  ["share", "Share of the clipped gradient"],
];
const MOST_CLASSES = 100;

export function LayerMap({ job }) {
  const [[statistic, setStatistic], last] = [useState("grad_norm"), useRef({})];
  const { data: samples } = usePoll(async (signal) => {
    if (last.current.at !== job.updated_at) {
      const { items } = await get(`${jobPath(job.id)}/layers`, { points: POINTS }, signal);
      last.current = { at: job.updated_at, items };
    }
    return last.current.items;
  }, []);
  if (!samples?.length) return null;
  const names = Object.keys(samples[0].layers);

  function figure() {
    const values = names.map((name) => samples.map(({ layers }) => layers[name][statistic]));
    const isLog = statistic !== "share";
    const x = samples.map(({ step }) => step);
    const tip = (value, row, column) => `${plain(names[row])}<br>step ${count(x[column])}: ${number(value)}`;
    const cells = (look) => values.map((own, row) => own.map((it, column) => look(it, row, column)));
    const shown = { x, y: names.map(plain), text: cells(tip) };
    const finite = {
      ...shown,
      z: cells((it) => (typeof it !== "number" ? null : isLog ? Math.log10(it) : it)),
      colorscale: "Viridis",
      colorbar: { thickness: 10, ...(isLog && logTicks(values.flat())) },
    };
    const broken = {
      ...shown,
      z: cells((it) => (typeof it === "number" ? null : 1)),
      colorscale: [0, 1].map((end) => [end, colour("critical")]),
      showscale: false,
    };
    return heatMap([finite, broken], { tickformat: ",d", ...(x.length < 4 && { tickvals: x }) }, {});
  }

  const choice = html`<${Select} aria-label="Statistic" value=${statistic} options=${STATISTICS} onPick=${setStatistic} />`;
  return html`
    <${Card} title="Layers" tools=${choice}>
      <${Plot} label="Heat map of the layers" style=${heightFor(names.length)} figure=${figure}
        version=${[job.attempt, samples.at(-1).step, statistic]} />
    <//>`;
}

export function ConfusionMap({ job, checkpoints, shown }) {
  const checkpoint = checkpoints.findLast(({ step, files }) => step <= shown.step && files["confusion.json"]);
  const file = useCheckpointFile(job, checkpoint, "confusion.json", asJson);
  const { classes = [], counts } = file?.content ?? {};
  if (!classes.length || classes.length > MOST_CLASSES) return null;

  function figure() {
    const names = classes.map(plain);
    const total = (row) => row.reduce((sum, cell) => sum + cell, 0) || 1;
    const trace = {
      x: names,
      y: names,
      z: counts.map((row) => row.map((cell) => cell / total(row))),
      text: counts.map((row) => row.map((cell) => (cell ? count(cell) : ""))),
      texttemplate: classes.length <= 20 ? "%{text}" : "",
      hovertemplate: "%{y} taken for %{x}: %{text}<extra></extra>",
      zmin: 0,
      zmax: 1,
      colorscale: [colour("card"), colour("accent")].map((shade, end) => [end, shade]),
      showscale: false,
    };
    return heatMap([trace], { type: "category", title: { text: "Predicted" } }, { title: { text: "True" } });
  }

  return html`
    <${Card} title="Confusion matrix">
      <${Plot} label="Confusion matrix" style=${heightFor(classes.length)} figure=${figure} version=${file} />
      <p class="muted">Held-out examples at step ${count(file.step)}, shaded by their share of the row.</p>
    <//>`;
}

/** The colours stand for logarithms, and the labels for the values themselves. */
function logTicks(values) {
  const sorted = values.filter((it) => typeof it === "number" && it > 0).sort((a, b) => a - b);
  const [low, high] = [sorted[0], sorted.at(-1)].map(Math.log10);
  const tickvals = [0.05, 0.35, 0.65, 0.95].map((share) => low + share * (high - low));
  return { tickvals, ticktext: tickvals.map((it) => number(10 ** it, 2)) };
}

const heightFor = (rows) => ({ height: `${Math.min(Math.max(60 + 18 * rows, 180), 900)}px` });

function heatMap(traces, across, down) {
  const axis = { automargin: true, fixedrange: true, showgrid: false, zeroline: false };
  return [
    traces.map((trace) => ({ type: "heatmap", hoverinfo: "text", hoverongaps: false, ...trace })),
    {
      margin: { l: 8, r: 8, t: 6, b: 22 },
      xaxis: { ...axis, ...across },
      yaxis: { ...axis, ...down, type: "category", autorange: "reversed" },
    },
  ];
}
