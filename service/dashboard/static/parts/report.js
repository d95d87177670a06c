// Synthetic rows, and how each of their columns compares with the real one.

import { blob, jobPath, save } from "../api.js";
import { count, number, percent } from "../format.js";
import { useAction } from "../hooks.js";
import { Button, Card, Problem, Table, html, numbered, useState } from "../view.js";

const FIRST_COLUMNS = 8;

export function SyntheticRows({ job, step, content: report }) {
  const action = useAction();
  const download = () =>
    action.run(async (signal) =>
      save(await blob(`${jobPath(job.id)}/files/report.html`, { step }, signal), "report.html"),
    );
  return html`
    <${Card} title="Synthetic rows" id="rows" tools=${html`
      <span class="muted">at step ${count(step)}</span><${Button} onClick=${download}>Download the report<//>`}>
      <${Problem} error=${action.error} />
      <${Table} grid label="Synthetic rows" headings=${report.columns.map(({ name }) => name)}
        rows=${numbered(report.first_rows ?? [])} />
      <ul class=${report.passed ? "" : "critical"}>${report.conclusion.map((text) => html`<li>${text}</li>`)}</ul>
    <//>`;
}

export function Histograms({ content: report }) {
  const [isWhole, setWhole] = useState(false);
  const gap = ({ comparison }) => (comparison ? comparison.distance - comparison.chance : 0);
  const columns = report.columns.filter(({ bars }) => bars.length).sort((a, b) => gap(b) - gap(a));
  const hasReal = report.real_rows !== null;
  const key = html`
    ${hasReal && html`<span><span class="swatch real" />real</span>`}
    <span><span class="swatch synthetic" />synthetic</span>`;
  return html`
    <${Card} title=${hasReal ? "Columns, the least like the real ones first" : "Columns"} id="histograms" tools=${key}>
      <div class="histograms">
        ${columns.slice(0, isWhole ? undefined : FIRST_COLUMNS).map((it) => html`<${Histogram} key=${it.name} ...${it} />`)}
      </div>
      ${columns.length > FIRST_COLUMNS && html`
        <${Button} onClick=${() => setWhole(!isWhole)}>${isWhole ? "Show fewer" : `Show all ${columns.length}`}<//>`}
    <//>`;
}

function Histogram({ name, bars, comparison }) {
  const most = Math.max(...bars.flatMap(({ real, synthetic }) => [real ?? 0, synthetic]));
  const bar = (kind, share) =>
    share !== null && html`<span class="bar ${kind}" style=${{ width: percent(share / most) }} />`;
  const words = ({ real, synthetic }) =>
    `${real === null ? "" : `real ${number(100 * real, 2)}%, `}synthetic ${number(100 * synthetic, 2)}%`;
  return html`
    <figure>
      <figcaption>
        <strong>${name}</strong>
        ${comparison && html`
          <small class="muted">${percent(comparison.distance)} differ, and ${percent(comparison.chance)} would by chance</small>`}
      </figcaption>
      ${bars.map((it) => html`
        <span class="bar-label" title=${it.label}>${it.label}</span>
        <span role="img" aria-label=${words(it)} title=${words(it)}>${bar("real", it.real)}${bar("synthetic", it.synthetic)}</span>`)}
    </figure>`;
}
