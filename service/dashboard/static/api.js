// The public API.

const TOKEN = "gradrail-token";
// A frozen server leaves a connection open, so only a time limit ends the wait.
const TIMEOUT_MS = 30_000;
const PAGE = 10_000;

export class ApiError extends Error {
  /** The status is 0 if the server did not answer. */
  constructor(status, detail) {
    super(detail);
    this.status = status;
  }
}

export const isOutage = ({ status }) => status === 0 || status === 429 || status >= 500;
export const pause = (ms) => new Promise((done) => setTimeout(done, ms));
export const jobPath = (id) => `/jobs/${encodeURIComponent(id)}`;
export const server = { answeredAt: 0 };

export const token = {
  get: () => localStorage.getItem(TOKEN),
  set(text) {
    sessionStorage.clear(); // a draft belongs to whoever wrote it
    text ? localStorage.setItem(TOKEN, text) : localStorage.removeItem(TOKEN);
  },
};

const credentials = () => (token.get() ? { Authorization: `Bearer ${token.get()}` } : {});
const noAnswer = () => new ApiError(0, "That did not reach the server. Try again.");
const reaching = (promise) => promise.catch(() => Promise.reject(noAnswer()));
const refusal = (status, problem) =>
  new ApiError(status, problem?.detail ?? `The server answered ${status}.`);

function address(path, query = {}) {
  const pairs = Object.entries(query).flatMap(([name, value]) =>
    [value ?? []].flat().map((each) => [name, each]),
  );
  return `.${path}?${new URLSearchParams(pairs)}`;
}

/** A `body` that is text goes as YAML, a file as it is, and anything else as JSON. */
export async function request(method, path, given = {}) {
  let { query, body, headers, signal, timeout = TIMEOUT_MS } = given;
  if (body?.constructor === Object) {
    [body, headers] = [JSON.stringify(body), { "Content-Type": "application/json", ...headers }];
  }
  signal = AbortSignal.any([signal, timeout && AbortSignal.timeout(timeout)].filter(Boolean));
  headers = { ...credentials(), ...headers };
  const answer = await reaching(fetch(address(path, query), { method, body, headers, signal }));
  if (answer.status < 500) server.answeredAt = performance.now();
  if (answer.ok) return answer;
  throw refusal(answer.status, await answer.json().catch(() => null));
}

export const send = async (...given) => reaching((await request(...given)).json());
export const get = (path, query, signal) => send("GET", path, { query, signal });

export async function getWithHeaders(path, query, signal) {
  const answer = await request("GET", path, { query, signal });
  return { headers: answer.headers, ...(await reaching(answer.json())) };
}

export const blob = async (path, query, signal) =>
  reaching((await request("GET", path, { query, signal, timeout: null })).blob());

/** Asks a worker for a file, and waits for it. `onWait` is told why it takes a while. */
export async function made(path, { onWait, signal, ...given }) {
  const patient = { headers: { Prefer: "wait=2" }, signal, timeout: null };
  let answer = await request("POST", path, { ...given, ...patient });
  const location = answer.headers.get("Location");
  try {
    while (answer.status === 202) {
      onWait?.((await reaching(answer.json())).detail);
      answer = await request("GET", location, patient);
    }
    return await reaching(answer.blob());
  } finally {
    if (location) request("DELETE", location).catch(() => {}); // it expires in any case
  }
}

/** Returns the dataset. `fetch` cannot tell how far an upload has got. */
export function upload(file, onProgress, signal) {
  return new Promise((done, fail) => {
    const call = Object.assign(new XMLHttpRequest(), { responseType: "json" });
    call.open("POST", address("/datasets", { filename: file.name }));
    Object.entries(credentials()).forEach((header) => call.setRequestHeader(...header));
    call.upload.onprogress = ({ loaded, total }) => onProgress(loaded / total);
    call.onload = () => (call.status < 300 ? done(call.response) : fail(refusal(call.status, call.response)));
    call.onerror = call.onabort = () => fail(noAnswer());
    signal.addEventListener("abort", () => call.abort());
    call.send(file);
  });
}

export function save(content, name) {
  const href = URL.createObjectURL(content);
  Object.assign(document.createElement("a"), { href, download: name }).click();
  setTimeout(() => URL.revokeObjectURL(href), 60_000);
}

/** Returns a function that gives one of a job's growing lists, at most its last `most` items. */
export function follower(path, most) {
  let [items, after] = [[], undefined];
  return async (signal) => {
    for (let more = true; more; ) {
      const page = await get(path, { after, limit: PAGE }, signal);
      if (signal.aborted) break;
      if (page.items.length) items = [...items, ...page.items].slice(-most);
      [after, more] = [page.next, page.items.length === PAGE];
    }
    return items;
  };
}
