// One chart's figure: each line's mean, the band from its minimum to its maximum, and marks.

import { count } from "../format.js";
import { colour, plain } from "./plot.js";

export const MARKS = {
  critical: { name: "critical alert", glyph: "▼", symbol: "triangle-down", colour: "critical", rule: true },
  warning: { name: "warning", glyph: "▽", symbol: "triangle-down-open", colour: "warning" },
  rollback: { name: "rollback", glyph: "◀", symbol: "triangle-left", colour: "warning", rule: true },
  tuning: { name: "tuning", glyph: "◆", symbol: "diamond", colour: "accent", rule: true },
  broken: { name: "not finite", glyph: "✕", symbol: "x", colour: "critical" },
  checkpoint: { name: "checkpoint", glyph: "●", symbol: "circle", colour: "good" },
};
const SERIES = 16;
const LANE_SHARE = 0.045;

export function figureOf({ lines, marks = [], isBanded = true, ...look }, range) {
  const superseded = lines.flatMap(supersededLines);
  const all = within([...marks, ...[...superseded, ...lines].flatMap(brokenMarks)], range);
  const lanes = Object.keys(MARKS).filter((kind) => all.some((mark) => mark.kind === kind));
  const traces = [
    ...lanes.map((kind, lane) => laneTrace(kind, all, lane)),
    ...superseded.flatMap((line) => lineTraces(line, colour("stale"), isBanded)),
    ...lines.flatMap((line, n) => lineTraces(line, colour(`series-${(line.place ?? n) % SERIES}`), isBanded)),
  ];
  return [traces, layout({ ...look, lines, marks: all }, lanes.length, range, traces)];
}

/** An evaluation stands at its own step, and a bucket of training steps at its middle one. */
const stepOf = (bucket, metric) => bucket[metric].step ?? Math.floor((bucket.step + bucket.last_step) / 2);
const isThreshold = (metric) => metric.endsWith("clip_threshold");
const within = (marks, [from = 0, to = Infinity]) => marks.filter(({ step }) => step >= from && step <= to);

function lineTraces({ name, metric, buckets, isStale }, shade, isBanded) {
  const own = buckets.filter((bucket) => bucket[metric]);
  const [x, column] = [own.map((it) => stepOf(it, metric)), (field) => own.map((it) => it[metric][field])];
  const isRange = (it) => it.step < it.last_step && !it[metric].step;
  const text = own.map((it, n) => (isRange(it) ? `mean of steps ${count(it.step)} to ${count(it.last_step)}` : `step ${count(x[n])}`));
  const edge = { x, mode: "lines", showlegend: false, hoverinfo: "skip", legendgroup: metric, connectgaps: true };
  const line = { color: `${shade}88`, width: 0.75 };
  const band = [
    { ...edge, line, y: column("min") },
    { ...edge, line, y: column("max"), fill: "tonexty", fillcolor: `${shade}30` },
  ];
  const mean = {
    x,
    y: column("mean"),
    text,
    name: plain(isStale ? `${name} (superseded)` : name),
    mode: own.length < 40 ? "lines+markers" : "lines",
    line: { color: shade, width: 1.5, dash: isThreshold(metric) ? "dash" : "solid" },
    marker: { size: 5 },
    legendgroup: metric,
    showlegend: !isStale,
    hovertemplate: "%{y:.4~g}, %{text}",
  };
  return [...(isBanded && !isThreshold(metric) ? band : []), mean];
}

function supersededLines({ superseded = [], ...line }) {
  const attempts = Map.groupBy(superseded, (bucket) => bucket.attempt).values();
  return [...attempts].map((buckets) => ({ ...line, buckets, isStale: true }));
}

/** An infinite threshold only says that there is none. */
const brokenMarks = ({ name, metric, buckets, isStale }) =>
  buckets
    .filter((bucket) => bucket[metric]?.non_finite && !isThreshold(metric))
    .map((bucket) => ({
      kind: "broken",
      step: stepOf(bucket, metric),
      text: `${name}: ${bucket[metric].non_finite.join(", ")}${isStale ? " (superseded)" : ""}`,
    }));

const wrapped = (text) =>
  (text.replaceAll("`", "").match(/\S.{0,44}(?=\s|$)|\S{45}/g) ?? []).map(plain).join("<br>");

/** Each kind has a lane above the curves, and marks of one kind at one step share a label. */
function laneTrace(kind, marks, lane) {
  const byStep = Map.groupBy(marks.filter((mark) => mark.kind === kind), ({ step }) => step);
  return {
    x: [...byStep.keys()],
    y: [...byStep.keys()].map(() => lane),
    yaxis: "y2",
    mode: "markers",
    marker: { symbol: MARKS[kind].symbol, color: colour(MARKS[kind].colour), size: 8 },
    hovertext: [...byStep.values()].map((own) => own.map(({ text }) => wrapped(text)).join("<br><br>")),
    hoverinfo: "text",
    showlegend: false,
    cliponaxis: false,
    meta: kind,
  };
}

const sortedMeans = ({ metric, buckets }, log) =>
  buckets
    .map((bucket) => bucket[metric]?.mean ?? NaN)
    .map(log ? Math.log10 : Number)
    .filter(Number.isFinite)
    .sort((a, b) => a - b);

/** One spike can flatten a whole curve. This leaves out the highest and lowest 2% of its means. */
function usualRange(lines, log) {
  const ends = lines.flatMap((line) => {
    const sorted = sortedMeans(line, log);
    const outliers = Math.floor(sorted.length / 50);
    return sorted.length ? [sorted.at(outliers), sorted.at(-1 - outliers)] : [];
  });
  const [low, high] = [Math.min(...ends), Math.max(...ends)];
  return low < high && { range: [low - (high - low) / 8, high + (high - low) / 8] };
}

/** plotly gives a constant an axis from 1 below it to 1 above, on which a small one looks like 0. */
function constantRange(values, log) {
  const [first] = values;
  const isConstant = first && values.every((value) => Math.abs(value - first) <= 1e-6 * Math.abs(first));
  return isConstant && !log && { range: [0, 2 * first].sort((a, b) => a - b) };
}

function layout({ log, isCropped, marks, lines, isKeyed = lines.length > 1 }, lanes, range, traces) {
  const axis = { gridcolor: colour("line"), zerolinecolor: colour("stale"), automargin: true };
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
  const steps = traces.flatMap(({ x }) => [x[0], x.at(-1)]).filter(Number.isFinite);
  const [from = Math.min(...steps), to = Math.max(...steps)] = range;
  const values = traces.filter(({ yaxis }) => !yaxis).flatMap(({ y }) => y).filter(Number.isFinite);
  const positive = values.filter((value) => value > 0).sort((a, b) => a - b);
  const decades = Math.log10(positive.at(-1) / positive[0]);
  const top = 1 - LANE_SHARE * lanes;
  return {
    margin: { l: 44, r: 12, t: 6, b: 22 },
    showlegend: isKeyed,
    legend: { orientation: "h", y: -0.12, uirevision: "kept" },
    hovermode: "closest",
    hoverlabel: { namelength: -1 },
    dragmode: matchMedia("(pointer: coarse)").matches ? false : "zoom", // a finger must scroll the page
    xaxis: {
      ...axis,
      anchor: "y",
      zeroline: false,
      tickformat: ",d",
      ...(to - from < 10 && { dtick: 1 }),
      ...(range[0] < range[1] ? { range: [...range] } : { autorange: true }),
    },
    yaxis: {
      ...axis,
      type: log ? "log" : "linear",
      tickformat: "~g", // without one, a log axis labels 20 as 2
      ...(log && !isCropped && decades > 0.7 && decades < 2.5 && { dtick: "D2" }), // 1, 2 and 5
      fixedrange: true,
      domain: [0, top - 0.01],
      ...(constantRange(values, log) || (isCropped && usualRange(lines, log))),
    },
    yaxis2: { domain: [Math.min(top, 0.995), 1], range: [lanes - 0.5, -0.5], visible: false, fixedrange: true },
    shapes: marks.filter(({ kind }) => MARKS[kind].rule).slice(-50).map(rule),
  };
}
