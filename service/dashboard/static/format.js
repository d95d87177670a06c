// Values as people read them.

/** Non-finite numbers arrive as text, and stay so. */
export function number(value) {
  if (typeof value !== "number") return value ?? "";
  const size = Math.abs(value);
  return size && (size < 1e-3 || size >= 1e6) ? value.toExponential(2) : `${+value.toPrecision(4)}`;
}

export const percent = (share) =>
  typeof share === "number" ? `${Math.round(100 * share)}%` : share;
export const count = (value) => value.toLocaleString("en");
export const time = (text) =>
  new Date(text).toLocaleString(undefined, { dateStyle: "short", timeStyle: "short" });

/** Each value that is not a mapping, as [dotted path, value]. */
export function leaves(document, prefix = "") {
  return Object.entries(document).flatMap(([key, value]) =>
    value?.constructor === Object ? leaves(value, `${prefix}${key}.`) : [[prefix + key, value]],
  );
}

/** The mapping that `leaves` would take apart into these. */
export function nested(pairs) {
  const document = {};
  for (const [path, value] of pairs) {
    const keys = path.split(".");
    keys.slice(0, -1).reduce((section, key) => (section[key] ??= {}), document)[keys.at(-1)] =
      value;
  }
  return document;
}

export const changes = (patch) =>
  leaves(patch)
    .map((pair) => pair.join("="))
    .join(", ");
export const isFinished = (job) => ["succeeded", "failed", "cancelled"].includes(job.state);
