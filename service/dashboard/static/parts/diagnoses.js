// The diagnoses of a job's incidents, and a form that has any other step replayed.

import { follower, request } from "../api.js";
import { badge, button, card, fill, h, labelled, table } from "../dom.js";
import { count, isFinished, number, percent } from "../format.js";

const MOST_SHOWN = 50;
const pause = (ms) => new Promise((done) => setTimeout(done, ms));

export function diagnoses(path, context) {
  const incidents = [];
  const list = h("div.stack");
  const answer = h("div", { role: "status" });
  const step = h("input", { type: "number", min: 0, required: true });
  const ask = button("Explain", null, { type: "submit" });
  const form = h("form.row", { onsubmit: explain }, labelled("Step", step), ask);

  async function explain(event) {
    event.preventDefault();
    const wanted = step.valueAsNumber;
    ask.disabled = true;
    try {
      let reply = await request("POST", `${path}/diagnoses`, { body: { step: wanted } });
      while (reply.status === 202 && !context.signal.aborted) {
        answer.replaceChildren(h("p.muted", {}, (await reply.json()).detail));
        await pause(500);
        reply = await request("GET", `${path}/diagnoses/${wanted}`);
      }
      if (reply.status === 200) answer.replaceChildren(entry(await reply.json(), true));
    } catch (error) {
      answer.replaceChildren(h("p.error", {}, error.message));
    }
    ask.disabled = false;
  }

  /** Opens the newest diagnosis of that step, and scrolls to it. */
  function reveal(wanted) {
    const found = list.querySelector(`[data-step="${wanted}"]`);
    if (!found) return;
    found.open = true;
    found.firstChild.focus();
    found.scrollIntoView({ block: "center" });
  }

  /** A button that adds a diagnosis's culprits to `data.exclude`, if any is not there yet. */
  function excluder(job, { cause, examples }) {
    const excluded = job.spec.data.exclude ?? [];
    const added = examples.map(({ index }) => index).filter((index) => !excluded.includes(index));
    const exclude = () =>
      request("PATCH", `${path}/spec`, { body: { data: { exclude: [...excluded, ...added] } } })
        .then(context.refreshNow)
        .catch((error) => answer.replaceChildren(h("p.error", {}, error.message)));
    const isOfUse = cause === "data" && added.length > 0 && !isFinished(job);
    return isOfUse && button("Train on without these examples", exclude);
  }

  const show = (job) =>
    fill(list, [incidents.length, job.spec.data.exclude, isFinished(job)], () =>
      incidents.length
        ? incidents
            .slice(-MOST_SHOWN)
            .reverse()
            .map((diagnosis, place) => entry(diagnosis, !place, excluder(job, diagnosis)))
        : h("p.muted", {}, "It has had no incident."),
    );

  return {
    element: Object.assign(card("Diagnoses", list, form, answer), { id: "diagnoses" }),
    refresh: follower(`${path}/diagnoses`, incidents),
    steps: () => incidents.map((diagnosis) => diagnosis.step),
    reveal,
    show,
  };
}

function entry({ step, network, cause, layer, examples, layers, message }, open, action) {
  const title = [`Step ${count(step)} `, badge(cause), layer && ` ${network}/${layer}`];
  const byExample = examples.map((it) => [it.index, it.source, number(it.grad_norm)]);
  const byLayer = layers.map((it) => [it.name, number(it.grad_norm), percent(it.share)]);
  const element = h(
    "details",
    { open },
    h("summary", {}, title),
    h("p", {}, message),
    h(
      "div.columns",
      {},
      examples.length > 0 && table(["Index", "Example", "Gradient norm"], byExample),
      layers.length > 0 && table(["Layer", "Gradient norm", "Share"], byLayer),
    ),
    action,
  );
  element.dataset.step = step;
  return element;
}
