import { get } from "../api.js";
import { fill, h, jobLink, table } from "../dom.js";

export function workersPage(main) {
  const list = h("section.card", {}, "Loading…");
  main.append(h("h1", {}, "Workers"), list);
  return async () => {
    const workers = (await get("/workers")).items.map(({ last_seen_at, ...steady }) => steady);
    fill(list, workers, () =>
      workers.length
        ? table(["Name", "Id", "Devices", "Job", "Pool", "Build"], workers.map(row))
        : h(
            "p",
            {},
            "No worker is connected. Start one with ",
            h("code", {}, "gradrail worker"),
            ".",
          ),
    );
  };
}

const row = (worker) => [
  worker.name,
  h("code", {}, worker.id),
  `${worker.replicas} × ${worker.accelerator}${worker.allow_code ? ", runs code" : ""}`,
  worker.job ? jobLink({ id: worker.job }) : withoutJob(worker),
  worker.pool,
  worker.build,
];

const withoutJob = ({ trouble }) => (trouble ? h("span.error", {}, `Unwell. ${trouble}`) : "idle");
