// State that comes from the server.

import { createContext } from "preact";
import { ApiError, blob, follower, isOutage, jobPath, pause } from "./api.js";
import { useContext, useEffect, useMemo, useReducer, useRef, useState } from "./view.js";

const POLL_MS = 1000;

/** `canWrite`, `theme`, and `outages`, which counts those that have ended. */
export const Session = createContext();
export const useSession = () => useContext(Session);

/**
 * Calls `load` every second and through any outage, and at once when `inputs` change. A refusal
 * ends it. Until new data has come, the old is kept and `isStale` is true.
 */
export function usePoll(load, inputs, { once = false, delay = 0 } = {}) {
  const [state, setState] = useState({});
  const [turn, refresh] = useReducer((count) => count + 1, 0);
  const [latest, key] = [useRef(), JSON.stringify(inputs)];
  latest.current = load;
  useEffect(() => {
    const stop = new AbortController();
    const { signal } = stop;
    (async () => {
      for (await pause(delay); !signal.aborted; await pause(POLL_MS)) {
        if (document.hidden && !once) continue;
        try {
          const data = await latest.current(signal);
          if (signal.aborted) return;
          setState((old) => (old.data === data && old.key === key ? old : { data, key }));
          if (once) return;
        } catch (error) {
          if (!(error instanceof ApiError)) throw error;
          if (!signal.aborted && !isOutage(error)) return setState({ error, key });
        }
      }
    })();
    return () => stop.abort();
  }, [key, turn]);
  const isStale = state.key !== key;
  return { data: state.data, error: isStale ? null : state.error, isStale, refresh };
}

export const useLoad = (load, inputs, delay) => usePoll(load, inputs, { once: true, delay });

/** The last `most` items of one of a job's growing lists. */
export function useFollowed(job, list, most) {
  const follow = useMemo(() => follower(`${jobPath(job.id)}/${list}`, most), [job.id]);
  return usePoll(follow, [job.id]).data ?? NOTHING;
}
const NOTHING = [];

/** One of a checkpoint's files, as `read` gives it, with its step. The last stays until the next. */
export function useCheckpointFile(job, checkpoint, name, read) {
  const has = Boolean(checkpoint?.files[name]);
  const { data } = useLoad(
    async (signal) => {
      if (!has) return null;
      const { step } = checkpoint;
      const file = await blob(`${jobPath(job.id)}/files/${name}`, { step }, signal);
      return { step, name, content: await read(file) };
    },
    [job.id, checkpoint?.id, name],
  );
  return has && data?.name === name ? data : null;
}

export const asJson = async (file) => JSON.parse(await file.text());
export const asDataUrl = (file) =>
  new Promise((done) => {
    const reader = Object.assign(new FileReader(), { onload: () => done(reader.result) });
    reader.readAsDataURL(file);
  });

/**
 * Something that a person sets off. `run` takes a function of an abort signal and of `tell`, which
 * sets `note`. A new run aborts the one before, whose outcome is then ignored.
 */
export function useAction() {
  const [state, setState] = useState({});
  const [current, { outages }] = [useRef(), useSession()];
  useEffect(() => () => current.current?.abort(), []);
  useEffect(() => setState((old) => (old.error && isOutage(old.error) ? {} : old)), [outages]);
  function stop() {
    current.current?.abort();
    setState({});
  }
  async function run(act) {
    stop();
    const { signal } = (current.current = new AbortController());
    const set = (now) => signal.aborted || setState(now);
    set({ isBusy: true });
    try {
      set({ result: await act(signal, (note) => set({ isBusy: true, note })) });
    } catch (error) {
      set({ error });
    }
  }
  return { ...state, run, stop };
}

export function useTitle(title) {
  useEffect(() => void (document.title = `${title} · Gradrail`), [title]);
}
