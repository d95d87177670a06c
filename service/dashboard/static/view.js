// Preact, and the small components that every page uses. A value in a template is always text.

import { h } from "preact";
import htm from "./vendor/htm.js";

export * from "./vendor/preact-hooks.js";
export const html = htm.bind(h);

export const Card = ({ title, tools, children, ...more }) => html`
  <section class="card" ...${more}>
    <div class="row"><h2 class="grow">${title}</h2>${tools}</div>
    ${children}
  </section>`;

export const Badge = ({ children, kind = children }) =>
  html`<span class="badge ${kind}">${children}</span>`;

export const Button = ({ children, ...more }) =>
  html`<button type="button" ...${more}>${children}</button>`;

export const Field = ({ label, hint, children }) => html`
  <div class="field">
    <label><span>${label}</span>${children}</label>
    ${hint && html`<small class="muted">${hint}</small>`}
  </div>`;

/** Each option is a value, or a pair of a value and its text. */
export const Select = ({ options, onPick, ...more }) => html`
  <select onChange=${(event) => onPick(event.target.value)} ...${more}>
    ${options
      .map((option) => [option].flat())
      .map(([value, text = value]) => html`<option key=${value} value=${value}>${text}</option>`)}
  </select>`;

export const JobLink = ({ job }) => html`<a href="#/jobs/${job.id}">${job.name ?? job.id}</a>`;

/** A search has a page of its own, and a sweep is best seen as a ranking. */
export const groupLink = ({ group, trial }) => (trial ? `#/groups/${group}` : `#/compare?jobs=${group}`);

/** Shows the facts that have a value. */
export const Facts = ({ of }) => html`
  <dl>
    ${Object.entries(of)
      .filter(([, value]) => value)
      .map(([name, value]) => html`<div key=${name}><dt>${name}</dt><dd>${value}</dd></div>`)}
  </dl>`;

/** A message of the server's, with what it has in backticks as code. */
export const Prose = ({ text }) =>
  (text ?? "").split(/`([^`\n]+)`/).map((part, n) => (n % 2 ? html`<code>${part}</code>` : part));

export const Problem = ({ error }) =>
  html`<p class="error" role="alert">${error && html`<${Prose} text=${error.message} />`}</p>`;

/** A row is `{key, cells}`. On a phone it becomes a block, unless the table is a `grid` of data. */
export const Table = ({ headings, rows, label, grid, tall }) => html`
  <div
    class="scroll ${grid ? "grid" : "stacking"} ${tall ? "tall" : ""}"
    ...${(grid || tall) && { tabindex: 0, role: "region", "aria-label": label }}
  >
    <table>
      <thead><tr>${headings.map((text) => html`<th scope="col">${text}</th>`)}</tr></thead>
      <tbody>
        ${rows.map(
          ({ key, cells }) => html`
            <tr key=${key}>
              ${cells.map((cell, n) => html`<td data-heading=${grid ? null : headings[n]}>${cell}</td>`)}
            </tr>`,
        )}
      </tbody>
    </table>
  </div>`;

export const numbered = (rows) => rows.map((cells, key) => ({ key, cells }));
