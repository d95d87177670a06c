// Charts that share one range of steps. Zooming any of them asks the server for that range.

import { asStep, setQuery } from "../address.js";
import { Button, Card, html, useEffect, useState } from "../view.js";
import { MARKS, figureOf } from "./chart.js";
import { Plot } from "./plot.js";

const POINTS = 500;
const LAST_STEP = 999_999_999;

function rangeOf(query) {
  const range = [asStep(query.from), asStep(query.to)];
  return range[0] > range[1] ? range.reverse() : range;
}

export function windowOf(query) {
  const [from_step, to_step] = rangeOf(query);
  return { points: POINTS, from_step, to_step };
}

const bounded = (step) => (Number.isFinite(step) ? Math.min(Math.max(step, 1), LAST_STEP) : "");

function zoom(change) {
  if (change["xaxis.autorange"] || "xaxis.range[0]" in change) {
    const [from, to] = [Math.floor(change["xaxis.range[0]"]), Math.ceil(change["xaxis.range[1]"])];
    setQuery({ from: bounded(from), to: bounded(to) });
  }
}

/** The charts are drawn again only when `version` changes. They are null until they have come. */
export function Board({ charts, query, version, tools, children }) {
  const [range, isCropped] = [rangeOf(query), Boolean(query.crop)];
  if (!charts) return null;
  const hasMarks = charts.some((chart) => chart.marks);
  return html`
    <div class="stack">
      <div class="row">
        <${Range} range=${range} />
        <label><input type="checkbox" checked=${isCropped}
          onChange=${() => setQuery({ crop: isCropped ? "" : 1 }, { replace: true })} /> Crop outliers</label>
        ${tools}
        <span class="grow" />
        ${hasMarks && html`
          <div class="row muted">
            ${Object.values(MARKS).map(({ glyph, name, colour }) =>
              html`<span><span style=${{ color: `var(--${colour})` }}>${glyph}</span> ${name}</span>`)}
            <span>grey: superseded</span>
          </div>`}
      </div>
      ${children}
      <div class="columns">
        ${charts.map((chart) => html`
          <${Card} key=${chart.title} title=${chart.title}>
            <${Plot} class="chart" label="Chart: ${chart.title}" version=${[version, range, isCropped]}
              figure=${() => figureOf({ ...chart, isCropped }, range)} onRelayout=${zoom} />
          <//>`)}
      </div>
      ${!charts.length && html`<p class="card muted">There are no steps in this range.</p>`}
    </div>`;
}

/** One end is typed before the other, so ends that are out of order wait, and are not swapped. */
function Range({ range }) {
  const [ends, setEnds] = useState(range);
  useEffect(() => setEnds(range), range);
  const isReversed = ends[0] > ends[1];
  const apply = () => isReversed || setQuery({ from: bounded(ends[0]), to: bounded(ends[1]) });
  const input = (place) => html`
    <input type="number" min="1" max=${LAST_STEP} value=${ends[place] ?? ""} onChange=${apply}
      onInput=${({ target }) => setEnds(ends.with(place, target.value ? Math.round(target.valueAsNumber) : undefined))} />`;
  return html`
    <label>Steps ${input(0)}</label>
    <label>to ${input(1)}</label>
    <${Button} onClick=${() => (setEnds([undefined, undefined]), setQuery({ from: "", to: "" }))}>Show all<//>
    <span class="warning" role="status">${isReversed && "The first step is after the last."}</span>`;
}
