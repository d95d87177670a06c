import { get, send } from "../api.js";
import { card, h, labelled } from "../dom.js";

const DRAFT = "gradrail-draft";
const TYPING_MS = 350;
const EXAMPLE = `name: digits
task: wgan
data: {builtin: digits}
steps: 2000
`;

export function submitPage(main) {
  const value = sessionStorage.getItem(DRAFT) ?? EXAMPLE;
  const text = h("textarea", {
    value,
    rows: 18,
    spellcheck: false,
    ariaLabel: "Spec",
    oninput: edited,
  });
  const verdict = h("p", { role: "status" });
  const resolved = h("pre", { tabIndex: 0 });
  const submit = h("button.primary", { disabled: true }, "Submit");
  const file = h("input", { type: "file", onchange: upload });
  const uploaded = h("p", { role: "status" });
  let timer, key;

  function judge(message, kind) {
    Object.assign(verdict, { textContent: message, className: kind });
    submit.disabled = !["met", "warning"].includes(kind);
  }

  function edited() {
    sessionStorage.setItem(DRAFT, text.value);
    key = crypto.getRandomValues(new Uint32Array(4)).join("-"); // so that a retry makes one job
    judge("Checking…", "muted");
    clearTimeout(timer);
    timer = setTimeout(validate, TYPING_MS);
  }

  async function validate() {
    const asked = key;
    const found = await send("POST", "/validations", { body: text.value }).catch((error) => error);
    if (asked !== key || !text.isConnected) return;
    if (found.status === 0 || found.status >= 500) timer = setTimeout(validate, 1000);
    resolved.textContent = found.spec ? JSON.stringify(found.spec, null, 2) : "";
    if (found.warnings?.length) judge(`The spec is valid. ${found.warnings.join(" ")}`, "warning");
    else if (found.spec) judge("The spec is valid.", "met");
    else judge(found.detail ?? found.message, "error");
  }

  async function onsubmit(event) {
    event.preventDefault();
    try {
      const job = await send("POST", "/jobs", {
        body: text.value,
        headers: { "Idempotency-Key": key },
      });
      location.hash = `/jobs/${job.id}`;
    } catch (error) {
      Object.assign(verdict, { textContent: error.message, className: "error" });
    }
  }

  async function upload() {
    const [body] = file.files;
    if (!body) return;
    uploaded.textContent = "Uploading…";
    try {
      const { id } = await send("POST", "/datasets", { query: { filename: body.name }, body });
      const field = /\.py$/i.test(body.name) ? "code" : "data";
      uploaded.replaceChildren(
        "Name it in the spec as ",
        h("code", {}, `${field}: {dataset: "${id}"}`),
      );
    } catch (error) {
      uploaded.textContent = error.message;
    }
  }

  const form = h(
    "form.stack",
    { onsubmit },
    text,
    verdict,
    h("div.row", {}, submit, labelled("Upload data or code", file)),
    uploaded,
  );
  main.append(
    h("h1", {}, "New job"),
    h("div.columns", {}, card("Spec, in YAML or JSON", form), card("With its defaults", resolved)),
  );
  edited();
  return () => get("/jobs", { limit: 1 }); // which shows an outage, or that a token is needed
}
