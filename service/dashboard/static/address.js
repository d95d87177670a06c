// The address holds the page and all that chooses what it shows, so Back and shared links work.

import { useEffect, useReducer } from "./view.js";

function current() {
  const [path, query] = location.hash.slice(1).split(/\?(.*)/);
  return { path: path || "/", query: Object.fromEntries(new URLSearchParams(query)) };
}

export function useAddress() {
  const [, redraw] = useReducer((count) => count + 1, 0);
  useEffect(() => {
    addEventListener("hashchange", redraw);
    return () => removeEventListener("hashchange", redraw);
  }, []);
  return current();
}

export function linkTo(path, query = {}) {
  const given = Object.entries(query).filter(([, value]) => value || value === 0);
  const text = `${new URLSearchParams(given)}`.replaceAll("%2C", ",").replaceAll("%2F", "/");
  return `#${path}${text && "?"}${text}`;
}

/** An empty value removes its field. Use `replace` for typing and dragging, which Back skips. */
export function setQuery(changes, { replace = false } = {}) {
  const { path, query } = current();
  history[replace ? "replaceState" : "pushState"](null, "", linkTo(path, { ...query, ...changes }));
  dispatchEvent(new Event("hashchange"));
}

/** Returns a step from the address, or undefined if it holds anything else. */
export const asStep = (text) => (/^\d{1,9}$/.test(text ?? "") ? Number(text) : undefined);
