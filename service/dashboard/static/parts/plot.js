// An element that plotly draws in. The library is fetched when the first one is shown.

import { pause } from "../api.js";
import { useSession } from "../hooks.js";
import { html, useEffect, useRef } from "../view.js";

const CONFIG = { displayModeBar: false, responsive: true, showTips: false, doubleClick: "autosize" };
let loading;

export const colour = (name) =>
  getComputedStyle(document.documentElement).getPropertyValue(`--${name}`).trim();

// plotly reads a few tags, such as links, in any text that it is given.
export const plain = (text) =>
  text.replaceAll("&", "&amp;").replaceAll("<", "&lt;").replaceAll(">", "&gt;");

function plotly() {
  loading ??= new Promise(function load(done) {
    const onload = () => done(window.Plotly);
    const onerror = () => setTimeout(load, 1000, done);
    const script = { src: "static/plotly.min.js", onload, onerror };
    document.head.append(Object.assign(document.createElement("script"), script));
  });
  return loading;
}

/** `figure` returns the traces and the layout. It is called only when `version` changes. */
export function Plot({ label, figure, version, onRelayout, ...more }) {
  const [element, latest, { theme }] = [useRef(), useRef(), useSession()];
  latest.current = onRelayout;
  useEffect(() => {
    let isOutdated = false;
    const plot = element.current;
    (async () => {
      const library = await plotly();
      // Drawing would end the drag with which the reader is choosing a range.
      while (document.querySelector(".dragcover") && !isOutdated) await pause(100);
      if (isOutdated) return;
      const [isNew, [traces, layout]] = [!plot.data, figure()];
      const font = { color: colour("muted"), family: "system-ui, sans-serif", size: 11 };
      const look = { paper_bgcolor: "transparent", plot_bgcolor: "transparent", font };
      await library.react(plot, traces, { ...look, ...layout }, CONFIG);
      if (isNew) plot.on?.("plotly_relayout", (change) => latest.current?.(change));
    })();
    return () => (isOutdated = true);
  }, [JSON.stringify(version), theme]);
  useEffect(() => {
    const plot = element.current;
    // plotly follows only the window, and a card also changes its width when another appears.
    const observer = new ResizeObserver(() => plot.data && plot.offsetWidth && window.Plotly.Plots.resize(plot));
    observer.observe(plot);
    return () => (observer.disconnect(), window.Plotly?.purge(plot));
  }, []);
  return html`<div ref=${element} role="img" aria-label=${label} ...${more} />`;
}
