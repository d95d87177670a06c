// The public API, and asking it again and again.

const TOKEN = "gradrail-token";
const POLL_MS = 1000;

export class ApiError extends Error {
  /** The status is 0 if the server did not answer. */
  constructor(status, detail) {
    super(detail);
    this.status = status;
  }
}

export const token = {
  get: () => localStorage.getItem(TOKEN),
  set: (text) => (text ? localStorage.setItem(TOKEN, text) : localStorage.removeItem(TOKEN)),
};

/** A `body` that is text goes as YAML, a file as it is, and anything else as JSON. */
export async function request(method, path, { query = {}, body, headers = {} } = {}) {
  const pairs = Object.entries(query).flatMap(([name, value]) =>
    [value ?? []].flat().map((each) => [name, each]),
  );
  if (token.get()) headers = { Authorization: `Bearer ${token.get()}`, ...headers };
  if (body?.constructor === Object) {
    [body, headers] = [JSON.stringify(body), { "Content-Type": "application/json", ...headers }];
  }
  const address = `.${path}?${new URLSearchParams(pairs)}`;
  const answer = await reaching(fetch(address, { method, body, headers }));
  if (answer.ok) return answer;
  const problem = await answer.json().catch(() => ({}));
  throw new ApiError(answer.status, problem.detail ?? `The server answered ${answer.status}.`);
}

const reaching = (promise) =>
  promise.catch(() => Promise.reject(new ApiError(0, "The server does not answer.")));

export const send = async (...given) => reaching((await request(...given)).json());
export const get = (path, query) => send("GET", path, { query });
export const blob = async (path, query) => reaching((await request("GET", path, { query })).blob());
export const jobPath = (id) => `/jobs/${encodeURIComponent(id)}`;

export async function download(path, query, name) {
  const href = URL.createObjectURL(await blob(path, query));
  Object.assign(document.createElement("a"), { href, download: name }).click();
  setTimeout(() => URL.revokeObjectURL(href), 60_000);
}

/** Returns a function that adds what is new in one of a job's growing lists to `items`. */
export function follower(path, items) {
  let after;
  return async () => {
    for (let more = true; more;) {
      const page = await get(path, { after, limit: 10_000 });
      items.push(...page.items);
      [after, more] = [page.next, page.items.length === 10_000];
    }
  };
}

/**
 * Calls `refresh` until the signal aborts, never twice at once, and through any outage. A refusal
 * ends it and goes to `refused`. Returns a function that has it called now.
 */
export function poll(refresh, signal, refused) {
  let wake, wanted;
  (async () => {
    while (!signal.aborted) {
      let away = false;
      wanted = false;
      try {
        if (!document.hidden) await refresh();
      } catch (error) {
        if (signal.aborted) return;
        away = error.status === 0 || error.status === 429 || error.status >= 500;
        if (!away) return refused(error);
      }
      document.getElementById("away").hidden = !away;
      if (!wanted) await new Promise((done) => setTimeout((wake = done), POLL_MS));
    }
  })();
  return () => {
    wanted = true;
    wake?.();
  };
}
