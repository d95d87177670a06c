// The buttons that steer a job and fetch what it made.

import { download, get, jobPath, request, send } from "../api.js";
import { button, fill, h, labelled, options } from "../dom.js";
import { count, isFinished, leaves, nested } from "../format.js";
import { ask } from "./dialog.js";

const TUNABLE =
  /^((\w+\.)?(optimizer\.learning_rate|clipping\.threshold)|lipschitz\.(weight|limit)|privacy\.clip|steps|priority)$/;

export function controls(context) {
  const path = jobPath(context.id);
  const buttons = h("div.row");
  const problem = h("p.error", { role: "alert" });
  let job, checkpoints;

  async function steer(method, route, body) {
    await request(method, `${path}/${route}`, { body });
    context.refreshNow();
  }

  const atOnce = (route) => () => {
    problem.textContent = "";
    steer("POST", route).catch((error) => (problem.textContent = error.message));
  };

  /** Left on the first choice, the server picks, so a checkpoint made meanwhile is not lost. */
  function chooser(first, among = checkpoints.filter((checkpoint) => checkpoint.healthy)) {
    const named = among.map(({ step, best }) => [
      step,
      `step ${count(step)}${best ? " (best)" : ""}`,
    ]);
    const select = h("select", {}, options([...(first ? [["", first]] : []), ...named.reverse()]));
    return [labelled("Checkpoint", select), () => (select.value ? Number(select.value) : null)];
  }

  const goBack = (title, route, meaning) => () => {
    const [field, step] = chooser("the newest healthy one");
    ask(title, title, [h("p", {}, meaning), field], () =>
      steer("POST", route, { to_step: step() }),
    );
  };

  function tune() {
    const inputs = leaves(job.spec)
      .filter(([name]) => TUNABLE.test(name))
      .map(([name, value]) =>
        h("input", { name, type: "number", step: "any", defaultValue: value ?? "" }),
      );
    ask(
      "Tune",
      "Apply",
      inputs.map((input) => labelled(input.name, input)),
      () => {
        const changed = inputs.filter((input) => input.value !== input.defaultValue);
        return steer(
          "PATCH",
          "spec",
          nested(changed.map(({ name, value }) => [name, value ? Number(value) : null])),
        );
      },
    );
  }

  function fork() {
    const [field, step] = chooser("the newest healthy one");
    const text = h("textarea", {
      rows: 5,
      spellcheck: false,
      placeholder: "optimizer: {learning_rate: 1e-4}",
    });
    ask("Fork", "Fork", [field, labelled("Changes, in YAML", text)], async () => {
      const body = text.value.trim() ? text.value : {};
      const forked = await send("POST", `${path}/forks`, { query: { step: step() }, body });
      location.hash = `/jobs/${forked.id}`;
    });
  }

  function save() {
    const [field, step] = chooser(job.result && "the result", checkpoints);
    const names = Object.keys(checkpoints.at(-1).files).filter((name) => !name.startsWith("state."));
    const file = h("select", {}, options(names.map((name) => [name])));
    file.value = names.includes("model.keras") ? "model.keras" : "model.weights.h5";
    ask("Download", "Download", [field, labelled("File", file)], () =>
      download(`${path}/files/${file.value}`, { step: step() }, file.value),
    );
  }

  const exportMetrics = () =>
    download(`${path}/metrics`, { format: "csv" }, `${job.id}.csv`).catch(
      (error) => (problem.textContent = error.message),
    );

  const saveCode = () =>
    get(`/datasets/${job.spec.code.dataset}`)
      .then(({ filename }) => download(`${path}/code`, {}, filename))
      .catch((error) => (problem.textContent = error.message));

  function update(...now) {
    [job, checkpoints] = now;
    const steerable = !isFinished(job) && job.state !== "cancelling";
    const offered = [
      steerable && ["Tune", tune],
      steerable &&
        (job.state === "paused"
          ? ["Resume", atOnce("resume"), "pause"]
          : ["Pause", atOnce("pause")]),
      steerable && checkpoints.length && [
        "Roll back",
        goBack(
          "Roll back",
          "rollback",
          "Later steps are superseded, and training goes on from the checkpoint.",
        ),
      ],
      steerable && [
        "Cancel",
        goBack("Cancel the job", "cancel", "The job stops, and the checkpoint becomes its result."),
      ],
      checkpoints.length && ["Fork", fork],
      checkpoints.length && ["Download", save],
      job.spec.code && ["Code", saveCode],
      job.step && ["Metrics as CSV", exportMetrics],
    ].filter(Boolean);
    fill(buttons, offered, () =>
      offered.map(([text, act, id = text]) => button(text, act, { id: `do-${id.toLowerCase()}` })),
    );
  }

  return { element: h("div", {}, buttons, problem), update };
}
