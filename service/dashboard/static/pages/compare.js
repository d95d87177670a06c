import { get, jobPath } from "../api.js";
import { badge, card, fill, h, jobLink, labelled, options, table } from "../dom.js";
import { number } from "../format.js";
import { board } from "../parts/board.js";
import { palette } from "../parts/chart.js";
import { progress } from "../parts/summary.js";

const MOST_CURVES = 16;

export function comparePage(main, context) {
  const ids = (context.query.get("jobs") ?? "").split(",");
  const metric = h("select", { onchange: () => context.refreshNow() });
  const ranking = h("div", {}, "Loading…");
  const charts = board(context);
  const fetched = new Map();
  main.append(
    h("div.row", {}, h("h1.grow", {}, "Compare"), labelled("Rank by", metric)),
    card("Ranking", ranking),
    charts.element,
  );

  async function buckets(job) {
    const key = JSON.stringify([job.updated_at, charts.query()]);
    if (fetched.get(job.id)?.key !== key) {
      fetched.set(job.id, { key, ...(await get(`${jobPath(job.id)}/metrics`, charts.query())) });
    }
    return fetched.get(job.id).items;
  }

  return async () => {
    const asked = metric.value;
    const found = await get("/comparison", { job: ids, metric: asked || null });
    // A job keeps its colour when its rank changes.
    const drawn = found.items
      .slice(0, MOST_CURVES)
      .map(({ job }) => job)
      .sort((a, b) => a.id.localeCompare(b.id));
    const all = await Promise.all(drawn.map(buckets));
    if (context.signal.aborted || metric.value !== asked) return;
    const names = [
      ...new Set([found.metric, ...found.items.flatMap(({ job }) => Object.keys(job.latest))]),
    ];
    fill(metric, names.filter((name) => name !== "step").sort(), (all) =>
      options(all.map((name) => [name])),
    );
    metric.value = found.metric;
    const colours = palette();
    const colour = (job) =>
      drawn.includes(job) ? colours[drawn.indexOf(job) % colours.length] : "transparent";
    fill(ranking, [found, colours], () => rankTable(found, colour));
    const shown = names.filter(
      (name) => name === found.metric || /^(?!eval).*(\/loss|\/grad_norm|wasserstein)$/.test(name),
    );
    const label = (job) => `${job.name ?? ""} ${job.id.slice(0, 6)}`;
    const lines = (name) =>
      drawn.map((job, place) => ({ name: label(job), metric: name, buckets: all[place] }));
    const marks = [];
    await charts.draw(
      shown.map((title) => ({ title, lines: lines(title), marks, legend: false })),
      [...drawn.map((job) => fetched.get(job.id).key), shown],
    );
  };
}

function rankTable({ items, metric, order, fields }, colour) {
  const row = ({ job, value, settings }, place) => [
    value === null ? "" : place + 1,
    [
      h("span", { style: `color: ${colour(job)}`, ariaHidden: "true" }, "■ "),
      jobLink(job),
      " ",
      job.name && h("code.muted", {}, job.id.slice(0, 6)),
    ],
    number(value ?? "not measured"),
    ...fields.map((field) => JSON.stringify(settings[field])),
    badge(job.state),
    progress(job),
  ];
  return table(
    ["Rank", "Job", `${metric} (${order} first)`, ...fields, "State", "Progress"],
    items.map(row),
  );
}
