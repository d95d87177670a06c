// One chart, drawn by plotly: each line's mean, the band from its minimum to its maximum, and marks.

import { ApiError } from "../api.js";
import { h } from "../dom.js";

export const MARKS = {
  critical: {
    name: "critical alert",
    glyph: "▼",
    symbol: "triangle-down",
    colour: "critical",
    rule: true,
  },
  warning: { name: "warning", glyph: "▽", symbol: "triangle-down-open", colour: "warning" },
  rollback: {
    name: "rollback",
    glyph: "◀",
    symbol: "triangle-left",
    colour: "warning",
    rule: true,
  },
  tuning: { name: "tuning", glyph: "◆", symbol: "diamond", colour: "accent", rule: true },
  checkpoint: { name: "checkpoint", glyph: "●", symbol: "circle", colour: "good", height: 0.2 },
};
export const CONFIG = {
  displayModeBar: false,
  responsive: true,
  showTips: false,
  doubleClick: "autosize",
};
let loading;

export const colour = (name) =>
  getComputedStyle(document.documentElement).getPropertyValue(`--${name}`).trim();
export const palette = () => colour("series").split(" ");
export const purge = (plot) => window.Plotly?.purge(plot);

// plotly reads a few tags, such as links, in any text that it is given.
export const plain = (text) =>
  text.replaceAll("&", "&amp;").replaceAll("<", "&lt;").replaceAll(">", "&gt;");
const wrapped = (text) =>
  text
    .match(/\S.{0,44}(?=\s|$)|\S{45}/g)
    .map(plain)
    .join("<br>");
const middle = (bucket) => (bucket.step + bucket.last_step) / 2;

export function plotly() {
  loading ??= new Promise((onload, fail) => {
    const onerror = () => {
      loading = null;
      fail(new ApiError(0, "The chart library did not arrive."));
    };
    document.head.append(h("script", { src: "static/plotly.min.js", onload, onerror }));
  });
  return loading.then(() => window.Plotly);
}

export async function drawChart(plot, chart, range, zoom, signal) {
  const library = await plotly();
  if (signal.aborted) return;
  const colours = palette();
  const traces = [
    ...markTraces(chart.marks, range),
    ...chart.lines.flatMap(supersededTraces),
    ...chart.lines.flatMap((line, place) => lineTraces(line, colours[place % colours.length])),
  ];
  const isNew = !plot.data;
  await library.react(plot, traces, layout(chart, range), CONFIG);
  if (isNew && !signal.aborted) {
    plot.on("plotly_relayout", (change) => {
      if (change["xaxis.autorange"] || "xaxis.range[0]" in change)
        zoom(change["xaxis.range[0]"], change["xaxis.range[1]"]);
    });
  }
}

function lineTraces({ name, metric, buckets }, shade, stale = false) {
  const own = buckets.filter((bucket) => bucket[metric]);
  const [x, column] = [own.map(middle), (field) => own.map((bucket) => bucket[metric][field])];
  const quiet = {
    x,
    mode: "lines",
    showlegend: false,
    hoverinfo: "skip",
    legendgroup: metric,
    connectgaps: true,
  };
  const isThreshold = metric.endsWith("clip_threshold");
  const edge = { color: `${shade}88`, width: 0.75 };
  // An infinite threshold only says that there is none.
  const broken = isThreshold ? [] : own.filter((bucket) => bucket[metric].non_finite);
  const band = [
    { ...quiet, y: column("min"), line: edge },
    {
      ...quiet,
      y: column("max"),
      line: edge,
      fill: "tonexty",
      fillcolor: `${shade}30`,
      meta: "max",
    },
  ];
  return [
    ...(isThreshold ? [] : band),
    {
      x,
      y: column("mean"),
      name: plain(stale ? `${name} (superseded)` : name),
      mode: own.length < 40 ? "lines+markers" : "lines",
      line: { color: shade, width: 1.5, dash: isThreshold ? "dash" : "solid" },
      marker: { size: 4 },
      legendgroup: metric,
      showlegend: !stale,
      hoverinfo: "x+y+name",
    },
    onTheRail(
      broken.map((bucket) => ({
        step: middle(bucket),
        text: `${name}: ${bucket[metric].non_finite.join(", ")}`,
      })),
      "x",
      stale ? shade : colour("critical"),
      0.2,
    ),
  ];
}

function supersededTraces({ superseded = [], ...line }) {
  const attempts = [...new Set(superseded.map((bucket) => bucket.attempt))];
  return attempts.flatMap((attempt) =>
    lineTraces(
      { ...line, buckets: superseded.filter((bucket) => bucket.attempt === attempt) },
      colour("stale"),
      true,
    ),
  );
}

const within = (marks, [from = 0, to = Infinity]) =>
  marks.filter(({ step }) => step >= from && step <= to);

const markTraces = (marks, range) =>
  Object.entries(MARKS).map(([kind, look]) =>
    onTheRail(
      within(marks, range).filter((mark) => mark.kind === kind),
      look.symbol,
      colour(look.colour),
      look.height ?? 0.8,
    ),
  );

/** Marks stand on an axis of their own, from 0 to 1, so that they have no say in the scale. */
const onTheRail = (marks, symbol, color, height) => ({
  x: marks.map(({ step }) => step),
  y: marks.map(() => height),
  yaxis: "y2",
  mode: "markers",
  marker: { symbol, color, size: 8 },
  hovertext: marks.map(({ text }) => wrapped(text)),
  hoverinfo: "text",
  showlegend: false,
  cliponaxis: false,
});

/** One spike can flatten a whole curve. This leaves out the highest and lowest 2% of its means. */
function usualRange(lines, log) {
  const ends = lines.flatMap(({ metric, buckets }) => {
    const means = buckets
      .map((bucket) => bucket[metric]?.mean ?? NaN)
      .map(log ? Math.log10 : Number);
    const sorted = means.filter(Number.isFinite).sort((a, b) => a - b);
    const outliers = Math.floor(sorted.length / 50);
    return sorted.length ? [sorted.at(outliers), sorted.at(-1 - outliers)] : [];
  });
  const [low, high] = [Math.min(...ends), Math.max(...ends)];
  return low < high && { range: [low - (high - low) / 8, high + (high - low) / 8] };
}

function layout({ log, usual, marks, lines, legend = lines.length > 1 }, range) {
  const axis = {
    gridcolor: colour("line"),
    zerolinecolor: colour("stale"),
    automargin: true,
    exponentformat: "SI",
  };
  const rule = ({ kind, step }) => ({
    type: "line",
    x0: step,
    x1: step,
    yref: "paper",
    y0: 0,
    y1: 1,
    layer: "below",
    line: { color: colour(MARKS[kind].colour), width: 1, dash: "dot" },
  });
  const isBounded = range[0] < range[1];
  return {
    margin: { l: 44, r: 8, t: 6, b: 22 },
    paper_bgcolor: "transparent",
    plot_bgcolor: "transparent",
    font: { color: colour("muted"), family: "system-ui, sans-serif", size: 11 },
    showlegend: legend,
    legend: { orientation: "h", y: -0.12, uirevision: "kept" },
    hovermode: "closest",
    hoverlabel: { namelength: -1 },
    dragmode: matchMedia("(pointer: coarse)").matches ? false : "zoom", // a finger must scroll the page
    xaxis: {
      ...axis,
      anchor: "y",
      zeroline: false,
      exponentformat: "none",
      ...(isBounded ? { range: [...range] } : { autorange: true }),
    },
    yaxis: {
      ...axis,
      type: log ? "log" : "linear",
      fixedrange: true,
      domain: [0, 0.88],
      ...(usual && usualRange(lines, log)),
    },
    yaxis2: { domain: [0.89, 1], range: [0, 1], visible: false, fixedrange: true },
    shapes: within(marks, range)
      .filter(({ kind }) => MARKS[kind].rule)
      .slice(-50)
      .map(rule),
  };
}
