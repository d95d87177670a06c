// A job's samples, with a slider over its checkpoints. At its end the slider follows the newest.

import { blob, download } from "../api.js";
import { button, card, h } from "../dom.js";
import { count } from "../format.js";

const FILES = ["samples.png", "samples.txt"];
const REPORT = "report.html";

export function samples(path) {
  const view = h("div", {}, h("p.muted", {}, "The first come with the first checkpoint."));
  const caption = h("p.muted");
  const slider = h("input", {
    type: "range",
    min: 0,
    hidden: true,
    ariaLabel: "Checkpoint",
    oninput: moved,
  });
  const report = button("Download the report", () =>
    download(`${path}/files/${REPORT}`, { step: checkpoints[slider.value].step }, REPORT),
  );
  report.hidden = true;
  const element = card("Samples", view, slider, caption, report);
  let checkpoints = [];
  let pinned, shown;

  function moved() {
    pinned = slider.value === slider.max ? null : checkpoints[slider.value].id;
    show().catch(() => {}); // the next refresh tries again, and reports an outage
  }

  async function show() {
    const checkpoint = checkpoints[slider.value];
    if (!checkpoint) return;
    const notes = [checkpoint.best && "best", !checkpoint.healthy && "unhealthy"].filter(Boolean);
    caption.textContent = slider.ariaValueText = [`Step ${count(checkpoint.step)}`, ...notes].join(
      ", ",
    );
    report.hidden = !checkpoint.files[REPORT];
    if (checkpoint.id === shown) return;
    const name = FILES.find((file) => checkpoint.files[file]);
    const content = await blob(`${path}/files/${name}`, { step: checkpoint.step }).catch(
      (error) => {
        if (![404, 410].includes(error.status)) throw error; // else it was dropped just now
      },
    );
    if (!content || checkpoints[slider.value]?.id !== checkpoint.id) return;
    URL.revokeObjectURL(view.firstChild.src);
    shown = checkpoint.id;
    view.replaceChildren(
      name.endsWith(".png")
        ? h("img.sample", {
            src: URL.createObjectURL(content),
            alt: `Samples at step ${checkpoint.step}`,
          })
        : h("pre", { tabIndex: 0 }, await content.text()),
    );
  }

  function update(all) {
    checkpoints = all.filter(({ files }) => FILES.some((name) => files[name]));
    element.hidden = all.length > 0 && !checkpoints.length; // a classifier has none
    const place = checkpoints.findIndex(({ id }) => id === pinned);
    Object.assign(slider, { max: checkpoints.length - 1, hidden: checkpoints.length < 2 });
    slider.value = place < 0 ? slider.max : place;
    return show();
  }

  return { element, update };
}
