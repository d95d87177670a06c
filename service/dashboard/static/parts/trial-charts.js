// A search's scores, by trial and against each setting.

import { setting } from "../format.js";
import { Card, html } from "../view.js";
import { Plot, colour, plain } from "./plot.js";

// Each kind of point: its name, its colour and its symbol. A bad trial has no score, so it is
// drawn in a strip above the others.
const POINTS = [
  ["pruned", "muted", "circle-open"],
  ["scored", "accent", "circle"],
  ["best", "good", "star"],
  ["diverged, ruined or failed", "critical", "x"],
];
const BAD = ["diverged", "ruined", "failed"];

export function TrialCharts({ plan, trials, best }) {
  const kindOf = (trial) => (trial === best ? "best" : BAD.includes(trial.outcome) ? POINTS[3][0] : trial.outcome);
  const drawn = trials.filter((trial) => trial.value !== null || BAD.includes(trial.outcome));
  if (!drawn.length) return null;
  const values = drawn.map(({ value }) => value).filter((value) => value !== null);
  const isWide = Math.min(...values) > 0 && Math.max(...values) > 10 * Math.min(...values);

  function chart(title, place, xaxis) {
    const traces = () =>
      POINTS.map(([name, tint, symbol], n) => {
        const own = drawn.filter((trial) => kindOf(trial) === name);
        return {
          name,
          x: own.map(place),
          y: own.map(({ value }) => value ?? 0),
          yaxis: n === 3 ? "y2" : "y",
          text: own.map(({ number, outcome }) => `Trial ${number}, ${outcome}`),
          hoverinfo: n === 3 ? "text+x" : "text+x+y",
          mode: "markers",
          marker: { color: colour(tint), symbol, size: name === "best" ? 13 : 8 },
        };
      });
    const axis = () => ({ gridcolor: colour("line"), zeroline: false, fixedrange: true, automargin: true, exponentformat: "e" });
    const layout = () => ({
      margin: { t: 28, r: 12, b: 28, l: 44 },
      showlegend: true,
      legend: { orientation: "h", y: 1, yanchor: "bottom" },
      xaxis: { ...axis(), ...xaxis },
      yaxis: { ...axis(), type: isWide ? "log" : "linear", domain: [0, 0.9], title: { text: plain(plan.metric) } },
      yaxis2: { domain: [0.92, 1], visible: false, fixedrange: true },
    });
    return html`
      <${Card} key=${title} title=${title}>
        <${Plot} class="chart" label="Chart: ${title}" figure=${() => [traces(), layout()]} version=${drawn.map(kindOf)} />
      <//>`;
  }

  const against = ([field, { log, choice }]) =>
    choice
      ? chart(field, ({ settings }) => plain(setting(settings[field])), {
          type: "category",
          categoryarray: choice.map((value) => plain(setting(value))),
        })
      : chart(field, ({ settings }) => settings[field], log ? { type: "log", dtick: log[1] / log[0] >= 50 ? 1 : undefined } : {});
  return html`
    <div class="columns">
      ${chart("By trial", ({ number }) => number, { dtick: Math.ceil(trials.length / 10) })}
      ${Object.entries(plan.space).map(against)}
    </div>`;
}
