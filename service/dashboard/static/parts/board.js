// Charts that share one range of steps. Zooming any of them asks the server for that range.

import { button, card, h, labelled } from "../dom.js";
import { MARKS, drawChart, purge } from "./chart.js";

const POINTS = 500;
const LAST_STEP = 1e9;

export function board(context, ...tools) {
  const bound = () =>
    h("input", {
      type: "number",
      min: 1,
      max: LAST_STEP,
      onchange: () => zoom(from.valueAsNumber, to.valueAsNumber),
    });
  const [from, to] = [bound(), bound()];
  const usual = h("input", { type: "checkbox", onchange: () => context.refreshNow() });
  const key = Object.values(MARKS).map(({ glyph, name, colour }) =>
    h("span", {}, h("span", { style: `color: var(--${colour})` }, glyph), ` ${name}`),
  );
  const legend = h(
    "div.row.muted",
    {},
    key,
    h("span", {}, "✕ not finite"),
    h("span", {}, "grey: superseded"),
  );
  const bar = h(
    "div.row",
    {},
    labelled("Steps", from),
    labelled("to", to),
    button("Show all", () => zoom()),
    labelled("Crop outliers", usual),
    tools,
    h("span.grow"),
    legend,
  );
  const grid = h("div.columns");
  const empty = h("p.card.muted", {}, "There are no steps to draw.");
  const plots = new Map();
  let range = [];
  let drawnFor;

  function zoom(...ends) {
    range = [Math.floor(ends[0]), Math.ceil(ends[1])].map((end) =>
      isNaN(end) ? undefined : Math.min(Math.max(end, 1), LAST_STEP),
    );
    if (range[0] > range[1]) range.reverse();
    [from.value, to.value] = range.map((end) => end ?? "");
    context.refreshNow();
  }

  function plotFor(title) {
    if (!plots.has(title)) {
      const plot = h("div.chart", { role: "img", ariaLabel: `Chart: ${title}` });
      plots.set(title, plot);
      grid.append(card(title, plot));
    }
    return plots.get(title);
  }

  function drop(title) {
    purge(plots.get(title));
    plots.get(title).parentElement.remove();
    plots.delete(title);
  }

  /** Does nothing if `version` is as before, or while the reader is dragging out a range. */
  async function draw(charts, version) {
    const now = JSON.stringify([version, usual.checked, document.documentElement.dataset.theme]);
    if (now === drawnFor || document.querySelector(".dragcover") || context.signal.aborted) return;
    [...plots.keys()]
      .filter((title) => !charts.some((chart) => chart.title === title))
      .forEach(drop);
    [empty.hidden, legend.hidden] = [
      charts.length > 0,
      !charts.some((chart) => chart.marks.length),
    ];
    bar.hidden = !charts.length && !range.some(Boolean);
    charts.forEach((chart) => plotFor(chart.title)); // all first, so that each is drawn at its width
    for (const chart of charts)
      await drawChart(
        plotFor(chart.title),
        { ...chart, usual: usual.checked },
        range,
        zoom,
        context.signal,
      );
    drawnFor = now;
  }

  addEventListener("theme", () => context.refreshNow(), { signal: context.signal });
  context.signal.addEventListener("abort", () => [...plots.values()].forEach(purge));
  return {
    element: h("div.stack", {}, bar, grid, empty),
    query: () => ({ points: POINTS, from_step: range[0], to_step: range[1] }),
    draw,
  };
}
