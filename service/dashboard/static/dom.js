// Builds elements. A string always becomes a text node, so nothing from a job is ever markup.

export function h(tag, properties = {}, ...children) {
  const [name, ...classes] = tag.split(".");
  const element = Object.assign(document.createElement(name), properties);
  element.classList.add(...classes);
  element.append(...present(children));
  return element;
}

const present = (children) => children.flat().filter((child) => child || child === 0);
const filledFrom = new WeakMap();

/** Redraws only if `data` changed, and gives the keyboard's focus back to the same control. */
export function fill(parent, data, draw) {
  const key = JSON.stringify(data);
  if (filledFrom.get(parent) === key) return;
  filledFrom.set(parent, key);
  const focused = parent.contains(document.activeElement) && document.activeElement.id;
  const scrolled = parent.querySelector(".scroll")?.scrollTop;
  parent.replaceChildren(...present([draw(data)]));
  if (scrolled) parent.querySelector(".scroll")?.scrollTo(0, scrolled);
  if (focused) document.getElementById(focused)?.focus({ preventScroll: true });
}

export function table(headings, rows) {
  const cell = (content, place) => {
    const element = h("td", {}, content);
    element.dataset.heading = headings[place];
    return element;
  };
  const head = h(
    "tr",
    {},
    headings.map((text) => h("th", { scope: "col" }, text)),
  );
  const body = rows.map((row) => h("tr", {}, row.map(cell)));
  return h("div.scroll", {}, h("table", {}, h("thead", {}, head), h("tbody", {}, body)));
}

export const card = (title, ...children) => h("section.card", {}, h("h2", {}, title), ...children);
export const labelled = (text, control) => h("label", {}, `${text} `, control);
export const badge = (text, kind = text) => h("span.badge", { className: kind }, text);
export const button = (text, onclick, more) =>
  h("button", { type: "button", onclick, ...more }, text);
export const options = (pairs) =>
  pairs.map(([value, text = value]) => h("option", { value }, text));
export const jobLink = (job) =>
  h("a", { href: `#/jobs/${job.id}`, id: `open-${job.id}` }, job.name ?? job.id);
