// The frame of every page: who is signed in, whether the server answers, and the theme.

import { render } from "preact";
import { useAddress } from "./address.js";
import { isOutage, pause, send, server, token } from "./api.js";
import { Session } from "./hooks.js";
import { ComparePage } from "./pages/compare.js";
import { GroupPage } from "./pages/group.js";
import { JobPage } from "./pages/job.js";
import { JobsPage } from "./pages/jobs.js";
import { NewJobPage } from "./pages/new-job.js";
import { SignInPage } from "./pages/sign-in.js";
import { WorkersPage } from "./pages/workers.js";
import { Button, html, useEffect, useMemo, useRef, useState } from "./view.js";

const PAGES = [
  [/^\/$/, JobsPage],
  [/^\/workers$/, WorkersPage],
  [/^\/new$/, NewJobPage],
  [/^\/jobs\/(\w+)$/, JobPage],
  [/^\/groups\/(\w+)$/, GroupPage],
  [/^\/compare$/, ComparePage],
];
const THEME = "gradrail-theme";
const HEARTBEAT_MS = 1000;
const PATIENCE_MS = 4000;

function App() {
  const { path, query } = useAddress();
  const [secret, setSecret] = useState(token.get());
  const { identity, refusal, isAway, outages } = useHeartbeat(secret);
  const [theme, setTheme] = useTheme();
  const main = useRef();
  const canWrite = identity?.role !== "read";
  const session = useMemo(() => ({ canWrite, theme, outages }), [canWrite, theme, outages]);
  const hasMoved = useRef(false);
  useEffect(() => {
    // On the first page the keyboard starts at the menu, as on any site.
    if (!refusal && hasMoved.current) main.current.focus({ preventScroll: true });
    hasMoved.current = true;
  }, [path, Boolean(refusal)]);

  function signIn(text) {
    token.set(text);
    setSecret(text);
  }

  const [pattern, Page = NoPage] = PAGES.find(([pattern]) => pattern.test(path)) ?? [];
  const link = (to, text) => html`<a href="#${to}" aria-current=${to === path ? "page" : null}>${text}</a>`;
  const other = theme === "dark" ? "light" : "dark";
  return html`
    <header>
      <a class="brand" href="#/"><img src="static/icon.svg" alt="" width="22" height="22" />Gradrail</a>
      <nav aria-label="Pages">
        ${link("/", "Jobs")} ${link("/workers", "Workers")} ${canWrite && link("/new", "New job")}
        <a href="docs">API</a>
      </nav>
      ${identity?.role && html`
        <span class="muted" id="identity">${identity.name} (${identity.role})</span>
        <${Button} onClick=${() => signIn(null)}>Sign out<//>`}
      <${Button} onClick=${() => setTheme(other)}>${other === "dark" ? "Dark" : "Light"}<//>
    </header>
    <p class="banner" role="status">${isAway && "The server does not answer. Trying again…"}</p>
    <main tabindex="-1" ref=${main}>
      <${Session.Provider} value=${session}>
        ${refusal
          ? html`<${SignInPage} error=${secret && refusal} onToken=${signIn} />`
          : identity && html`<${Page} key=${path} id=${pattern?.exec(path)[1]} query=${query} />`}
      <//>
    </main>`;
}

const NoPage = () => html`<p class="card">There is no such page. <a href="#/">See the jobs.</a></p>`;

/** Asks who is signed in, every second. Any answer shows that the server is there. */
function useHeartbeat(secret) {
  const [state, setState] = useState({ outages: 0 });
  useEffect(() => {
    let isLeft = false;
    const update = (now) =>
      isLeft || setState((old) => {
        const next = { ...old, ...now, outages: old.outages + Boolean(old.isAway && !now.isAway) };
        return JSON.stringify(next) === JSON.stringify(old) ? old : next;
      });
    (async () => {
      for (let isFirst = true; !isLeft; isFirst = false, await pause(HEARTBEAT_MS)) {
        if (document.hidden && !isFirst) continue;
        const began = performance.now();
        try {
          const identity = await send("GET", "/whoami", { timeout: PATIENCE_MS });
          update({ identity, refusal: null, isAway: false, secret });
        } catch (error) {
          if (!isOutage(error)) {
            return update({ identity: null, refusal: { message: error.message }, isAway: false, secret });
          }
          update({ isAway: server.answeredAt < began + PATIENCE_MS / 2 });
        }
      }
    })();
    return () => (isLeft = true);
  }, [secret]);
  // What the last token could see is not shown under the next.
  return state.secret === secret ? state : { isAway: state.isAway, outages: state.outages };
}

function useTheme() {
  const system = useMemo(() => matchMedia("(prefers-color-scheme: dark)"), []);
  const wanted = () => localStorage.getItem(THEME) ?? (system.matches ? "dark" : "light");
  const [theme, setTheme] = useState(wanted);
  system.onchange = () => setTheme(wanted());
  document.documentElement.dataset.theme = theme; // before the charts read its colours
  function choose(name) {
    localStorage.setItem(THEME, name);
    setTheme(name);
  }
  return [theme, choose];
}

render(html`<${App} />`, document.getElementById("app"));
