// The buttons that steer a job and fetch what it made.

import { blob, get, jobPath, request, save } from "../api.js";
import { isFinished } from "../format.js";
import { useAction, useSession } from "../hooks.js";
import { Button, Problem, html, useState } from "../view.js";
import { Cancel, Delete, Download, Evaluate, Extend, Fork, RollBack, Tune } from "./job-dialogs.js";

const isScorable = ({ task, data, privacy }) => task === "wgan" && data.kind === "images" && !privacy;

export function Controls(view) {
  const { job, checkpoints, refresh } = view;
  const [{ canWrite }, action, [open, setOpen]] = [useSession(), useAction(), useState()];
  const path = jobPath(job.id);
  const steer = (method, route, body) => request(method, `${path}/${route}`, { body }).then(refresh);

  const ask = (Dialog) => () => setOpen({ Dialog });
  const atOnce = (route) => () => action.run(() => steer("POST", route));
  const saveMetrics = () =>
    action.run(async () => save(await blob(`${path}/metrics`, { format: "csv" }), `${job.id}.csv`));
  const saveCode = () =>
    action.run(async () => {
      const { filename } = await get(`/datasets/${job.spec.code.dataset}`);
      save(await blob(`${path}/code`), filename);
    });

  const steerable = canWrite && !isFinished(job) && job.state !== "cancelling";
  const hasHealthy = checkpoints.some(({ healthy }) => healthy);
  // Pause and Resume share a key, so that the keyboard's focus stays on the button.
  const offered = [
    steerable && ["Tune", ask(Tune)],
    steerable && (job.state === "paused" ? ["Resume", atOnce("resume"), "Pause"] : ["Pause", atOnce("pause")]),
    steerable && hasHealthy && ["Roll back", ask(RollBack)],
    steerable && ["Cancel", ask(Cancel)],
    canWrite && hasHealthy && isFinished(job) && !job.spec.eval.only && ["Extend", ask(Extend)],
    canWrite && hasHealthy && ["Fork", ask(Fork)],
    canWrite && checkpoints.length && isScorable(job.spec) && ["Evaluate", ask(Evaluate)],
    checkpoints.length && ["Download", ask(Download)],
    job.spec.code && ["Code", saveCode],
    job.step && ["Metrics as CSV", saveMetrics],
    canWrite && job.published && ["Withdraw", atOnce("withdraw")],
    canWrite && isFinished(job) && ["Delete", ask(Delete)],
  ].filter(Boolean);
  return html`
    <div class="row">
      ${offered.map(([text, act, key = text]) => html`<${Button} key=${key} onClick=${act}>${text}<//>`)}
    </div>
    <${Problem} error=${action.error} />
    ${open && html`<${open.Dialog} ...${view} steer=${steer} onClose=${() => setOpen()} />`}`;
}
