// A job at a glance.

import { badge, h, jobLink } from "../dom.js";
import { count, number, time } from "../format.js";

export const progress = (job) =>
  h(
    "span.whole",
    {},
    h("progress", { max: job.spec.steps, value: job.step, ariaLabel: "Steps" }),
    ` ${count(job.step)} / ${count(job.spec.steps)}`,
  );

export const verdictBadge = ({ verdict }) => verdict.status !== "unknown" && badge(verdict.status);

export function summary(job) {
  const { spec, latest } = job;
  const facts = {
    Step: progress(job),
    Task: `${spec.task}, ${spec.model.architecture}`,
    "Code digest": spec.code && h("code", { title: spec.code.dataset }, spec.code.dataset.slice(0, 12)),
    "Step time": latest.step_ms && `${number(latest.step_ms)} ms`,
    Attempt: job.attempt,
    Workers: job.workers.join(", "),
    "Device hours": job.device_hours && number(job.device_hours),
    "ε spent": spec.privacy && `${number(job.epsilon_spent)} of ${spec.privacy.epsilon}`,
    Result: job.result && `step ${count(job.result.step)}`,
    "Published as": job.published && spec.publish_as,
    "Forked from": spec.init_from && jobLink({ id: spec.init_from.job }),
    Sweep: job.group && h("a", { href: `#/compare?jobs=${job.group}`, id: "sweep" }, job.group),
    Created: time(job.created_at),
  };
  const judged = job.verdict.step;
  const isEarlier = judged !== null && judged < (job.result?.step ?? job.step);
  const asOf = isEarlier && `At step ${count(judged)}: `;
  const known = Object.entries(facts).filter(([, value]) => value);
  return [
    h(
      "div.row",
      {},
      h("h1", {}, job.name ?? job.id),
      badge(job.state),
      verdictBadge(job),
      h("code.muted", {}, job.id),
    ),
    h("p", { className: job.state === "failed" ? "failed" : "" }, job.reason),
    h("p", { id: "verdict", className: job.verdict.status }, asOf, job.verdict.message),
    h(
      "dl",
      {},
      known.map(([name, value]) => h("div", {}, h("dt", {}, name), h("dd", {}, value))),
    ),
  ];
}
