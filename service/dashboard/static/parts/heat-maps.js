// Each layer's statistics over the steps, and a classifier's confusion matrix.

import { blob, get } from "../api.js";
import { card, h, labelled, options } from "../dom.js";
import { count, number } from "../format.js";
import { CONFIG, colour, plain, plotly, purge } from "./chart.js";

const POINTS = 200;
const STATISTICS = [
  ["grad_norm", "Gradient norm"],
  ["update_ratio", "Update / weight"],
  ["share", "Share of the clipped gradient"],
];
const MOST_CLASSES = 100;

export function layerMap(path, context) {
  const choice = h("select", { onchange: () => context.refreshNow() }, options(STATISTICS));
  const plot = canvas("Heat map of the layers", context);
  const element = card("Layers", labelled("Show", choice), plot);
  let samples, fetchedFor, drawnFor;

  async function update(job) {
    if (fetchedFor !== job.updated_at) samples = (await get(`${path}/layers`, { points: POINTS })).items;
    fetchedFor = job.updated_at;
    element.hidden = !samples.length;
    const now = JSON.stringify([job.attempt, samples.at(-1)?.step, choice.value, theme()]);
    if (element.hidden || now === drawnFor) return;
    const names = Object.keys(samples[0].layers);
    const values = names.map((name) => samples.map(({ layers }) => layers[name][choice.value]));
    const isLog = choice.value !== "share";
    const x = samples.map(({ step }) => step);
    const tip = (value, row, column) =>
      `${plain(names[row])}<br>step ${count(x[column])}: ${number(value)}`;
    const cells = (look) => values.map((own, row) => own.map((it, column) => look(it, row, column)));
    const shown = { x, y: names.map(plain), text: cells(tip) };
    const finite = {
      ...shown,
      z: cells((it) => (typeof it !== "number" ? null : isLog ? Math.log10(it) : it)),
      colorscale: "Viridis",
      colorbar: { thickness: 10, tickprefix: isLog ? "1e" : "", ...(isLog && { dtick: 1 }) },
    };
    const broken = {
      ...shown,
      z: cells((it) => (typeof it === "number" ? null : 1)),
      colorscale: [0, 1].map((end) => [end, colour("critical")]),
      showscale: false,
    };
    await draw(plot, [finite, broken], names.length, {}, {}, context);
    drawnFor = now;
  }

  element.hidden = true;
  return { element, update };
}

export function confusionMap(path, context) {
  const plot = canvas("Confusion matrix", context);
  const caption = h("p.muted");
  const element = card("Confusion matrix", plot, caption);
  let drawnFor;

  async function update(job, checkpoints) {
    const upTo = checkpoints.filter(({ step }) => step <= (job.result?.step ?? Infinity));
    const checkpoint = upTo.findLast(({ files }) => files["confusion.json"]);
    const now = JSON.stringify([checkpoint?.id, theme()]);
    if (now === drawnFor) return;
    const file =
      checkpoint &&
      (await blob(`${path}/files/confusion.json`, { step: checkpoint.step }).catch((error) => {
        if (![404, 410].includes(error.status)) throw error; // else it was dropped just now
      }));
    const { classes = [], counts } = file ? JSON.parse(await file.text()) : {};
    element.hidden = !classes.length || classes.length > MOST_CLASSES;
    drawnFor = now;
    if (element.hidden) return;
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
    caption.textContent = `Held-out examples at step ${count(checkpoint.step)}, shaded by their share of the row.`;
    const across = { type: "category", title: { text: "Predicted" } };
    await draw(plot, [trace], classes.length, across, { title: { text: "True" } }, context);
  }

  element.hidden = true;
  return { element, update };
}

const theme = () => document.documentElement.dataset.theme;

function canvas(ariaLabel, context) {
  const plot = h("div.heat-map", { role: "img", ariaLabel });
  context.signal.addEventListener("abort", () => purge(plot));
  return plot;
}

async function draw(plot, traces, rows, across, down, context) {
  const library = await plotly();
  if (context.signal.aborted) return;
  const axis = { automargin: true, fixedrange: true, showgrid: false, zeroline: false };
  plot.style.height = `${Math.min(Math.max(60 + 18 * rows, 180), 900)}px`;
  await library.react(
    plot,
    traces.map((trace) => ({ type: "heatmap", hoverinfo: "text", hoverongaps: false, ...trace })),
    {
      margin: { l: 8, r: 8, t: 6, b: 22 },
      paper_bgcolor: "transparent",
      plot_bgcolor: "transparent",
      font: { color: colour("muted"), family: "system-ui, sans-serif", size: 11 },
      xaxis: { ...axis, ...across },
      yaxis: { ...axis, ...down, type: "category", autorange: "reversed" },
    },
    CONFIG,
  );
}
