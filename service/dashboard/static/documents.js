// Edits a spec, and writes it as YAML. The server does the parsing.

const isMapping = (value) => value?.constructor === Object;

export const valueAt = (document, path) =>
  path.reduce((it, key) => (isMapping(it) && Object.hasOwn(it, key) ? it[key] : undefined), document);

/** Returns a copy with that value. `undefined` removes it, and any mapping that is then empty. */
export function withValue(document, [key, ...rest], value) {
  const old = valueAt(document, [key]);
  const own = rest.length ? withValue(asSection(key, old), rest, value) : value;
  const copy = { ...document, [key]: own };
  if (own === undefined || (isMapping(own) && !Object.keys(own).length)) delete copy[key];
  return copy;
}

/** `optimizer: sgd` is short for a mapping. */
const asSection = (key, value) =>
  isMapping(value) ? value : key === "optimizer" && value ? { name: value } : {};

/** What was typed, as a number or a truth value if it is one. */
export function typed(text) {
  const bare = text.trim();
  if (["true", "false"].includes(bare)) return bare === "true";
  return bare === "" ? undefined : Number.isFinite(Number(bare)) ? Number(bare) : bare;
}

export const typedList = (text) => text.split(",").map(typed).filter((value) => value !== undefined);

export function toYaml(document, indent = "") {
  const line = ([key, value]) =>
    isMapping(value) && Object.keys(value).length
      ? `${indent}${scalar(key)}:\n${toYaml(value, `${indent}  `)}`
      : `${indent}${scalar(key)}: ${scalar(value)}\n`;
  return Object.entries(document).map(line).join("");
}

/** JSON is valid YAML, so it serves for all but plain words. */
function scalar(value) {
  const isWord = typeof value === "string" && /^[a-z_][\w/-]*$/i.test(value);
  return isWord && !/^(true|false|null)$/i.test(value) ? value : JSON.stringify(value);
}
