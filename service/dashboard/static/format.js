// Values as people read them.

/** Non-finite numbers arrive as text, and stay so. */
export function number(value, digits = 4) {
  if (typeof value !== "number") return value ?? "";
  const [size, rounded] = [Math.abs(value), +value.toPrecision(digits)];
  return size && (size < 1e-4 || size >= 1e6) ? rounded.toExponential() : `${rounded}`;
}

export const percent = (share) =>
  typeof share === "number" ? `${Math.round(100 * share)}%` : share;
export const count = (value) => value.toLocaleString("en");
export const counted = (value, noun) => `${count(value)} ${noun}${value === 1 ? "" : "s"}`;
export const time = (text) =>
  new Date(text).toLocaleString(undefined, { dateStyle: "short", timeStyle: "short" });

export function bytes(size) {
  const power = Math.min(Math.floor(Math.log10(size || 1) / 3), 3);
  return `${number(size / 1000 ** power, 3)} ${["bytes", "kB", "MB", "GB"][power]}`;
}

/** Each value that is not a mapping, as [dotted path, value]. */
export function leaves(document, prefix = "") {
  return Object.entries(document).flatMap(([key, value]) =>
    value?.constructor === Object ? leaves(value, `${prefix}${key}.`) : [[prefix + key, value]],
  );
}

/** An upload's id is cut short. */
export function setting(value) {
  if (typeof value !== "string") return JSON.stringify(value ?? null);
  return /^[0-9a-f]{64}$/.test(value) ? value.slice(0, 12) : value;
}

export const changes = (patch) =>
  leaves(patch)
    .map(([path, value]) => `${path}=${setting(value)}`)
    .join(", ");
export const isFinished = (job) => ["succeeded", "failed", "cancelled"].includes(job.state);
