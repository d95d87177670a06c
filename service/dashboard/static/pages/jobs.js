import { get } from "../api.js";
import { badge, button, fill, h, jobLink, labelled, options, table } from "../dom.js";
import { time } from "../format.js";
import { progress, verdictBadge } from "../parts/summary.js";

const STATES = ["queued", "running", "paused", "cancelling", "succeeded", "failed", "cancelled"];
const HEADINGS = ["", "Job", "State", "Progress", "Alerts", "Reason", "Created"];
const PAGE = 50;

export function jobsPage(main, context) {
  const chosen = new Set();
  const cursors = []; // of the pages that have been passed
  let next;
  const turn = (change) => () => {
    change();
    context.refreshNow();
  };
  const state = h(
    "select",
    { onchange: turn(() => cursors.splice(0)) },
    options([["", "any"], ...STATES.map((s) => [s])]),
  );
  const compare = button("Compare", () => (location.hash = `/compare?jobs=${[...chosen]}`), {
    disabled: true,
  });
  const newer = button(
    "Newer",
    turn(() => cursors.pop()),
    { hidden: true },
  );
  const older = button(
    "Older",
    turn(() => next !== cursors.at(-1) && cursors.push(next)),
    { hidden: true },
  );
  const list = h("section.card", {}, "Loading…");
  main.append(
    h("div.row", {}, h("h1.grow", {}, "Jobs"), labelled("State", state), compare),
    list,
    h("div.row", {}, newer, older),
  );

  const tick = (job) =>
    h("input", {
      type: "checkbox",
      id: `choose-${job.id}`,
      ariaLabel: `Compare ${job.name ?? job.id}`,
      checked: chosen.has(job.id),
      onchange: () => {
        chosen.delete(job.id) || chosen.add(job.id);
        compare.disabled = chosen.size < 2;
      },
    });

  return async () => {
    const page = await get("/jobs", {
      state: state.value || null,
      after: cursors.at(-1),
      limit: PAGE,
    });
    [next, older.hidden, newer.hidden] = [page.next, !page.next, !cursors.length];
    fill(list, [page.items, state.value], () =>
      page.items.length
        ? table(
            HEADINGS,
            page.items.map((job) => [tick(job), ...row(job)]),
          )
        : h(
            "p",
            {},
            `There are no ${state.value} jobs. `,
            h("a", { href: "#/new" }, "Submit one."),
          ),
    );
  };
}

const row = (job) => [
  [
    jobLink(job),
    " ",
    job.group &&
      h("a.badge", { href: `#/compare?jobs=${job.group}`, id: `group-${job.id}` }, "sweep"),
  ],
  [badge(job.state), " ", verdictBadge(job)],
  progress(job),
  Object.entries(job.alerts).flatMap(([severity, count]) => [
    badge(`${count} ${severity}`, severity),
    " ",
  ]),
  job.reason,
  h("span.whole", {}, time(job.created_at)),
];
