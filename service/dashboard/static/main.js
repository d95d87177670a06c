// Chooses the page from the address, and the theme.

import { ApiError, poll, token } from "./api.js";
import { h } from "./dom.js";
import { comparePage } from "./pages/compare.js";
import { jobPage } from "./pages/job.js";
import { jobsPage } from "./pages/jobs.js";
import { signInPage } from "./pages/sign-in.js";
import { submitPage } from "./pages/submit.js";
import { workersPage } from "./pages/workers.js";

// A page is given the main element, what the pattern captured and the query. It returns the
// function that brings it up to date.
const PAGES = [
  [/^\/?$/, jobsPage],
  [/^\/workers$/, workersPage],
  [/^\/new$/, submitPage],
  [/^\/jobs\/(\w+)$/, jobPage],
  [/^\/compare$/, comparePage],
];
const THEME = "gradrail-theme";
const main = document.querySelector("main");
const [theme, signOut] = ["theme", "sign-out"].map((id) => document.getElementById(id));
let leaving = new AbortController();

function show() {
  leaving.abort();
  leaving = new AbortController();
  const [path, query] = location.hash.slice(1).split("?");
  for (const link of document.querySelectorAll("nav a")) {
    link.ariaCurrent = link.hash === `#${path || "/"}` ? "page" : null;
  }
  signOut.hidden = !token.get();
  document.title = "Gradrail";
  main.replaceChildren();
  main.focus({ preventScroll: true });
  const [pattern, page] = PAGES.find(([pattern]) => pattern.test(path)) ?? [];
  if (!page) return refused(new ApiError(404, "There is no such page."));
  const { signal } = leaving;
  const context = { id: path.match(pattern)[1], query: new URLSearchParams(query), signal };
  context.refreshNow = poll(page(main, context), signal, refused);
}

function refused(error) {
  if (!(error instanceof ApiError)) throw error;
  leaving.abort();
  if ([401, 403].includes(error.status) && (error.status === 401 || token.get())) {
    return signInPage(main, token.get() && error.message, show);
  }
  main.replaceChildren(h("p.card.error", { role: "alert" }, error.message));
}

function paint(name) {
  document.documentElement.dataset.theme = name;
  theme.textContent = name === "dark" ? "Light" : "Dark";
  dispatchEvent(new Event("theme"));
}

const system = matchMedia("(prefers-color-scheme: dark)");
system.onchange = () => paint(localStorage.getItem(THEME) ?? (system.matches ? "dark" : "light"));
system.onchange();
theme.onclick = () => {
  localStorage.setItem(THEME, theme.textContent.toLowerCase());
  system.onchange();
};
signOut.onclick = () => {
  token.set(null);
  show();
};
addEventListener("hashchange", show);
show();
