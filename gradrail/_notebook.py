"""Shows a job in a notebook's cell, and its progress while a program waits for it.

The HTML is built as a tree of elements, so that a job's texts can never become markup.
"""

import base64
import json
import math
import sys
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import TYPE_CHECKING, Any
from xml.etree.ElementTree import Element, tostring

from .errors import GradrailError
from .resources import Bucket, Job

if TYPE_CHECKING:
    from .client import Client

# These can be read on a light and on a dark page.
_COLOURS = {"good": "#22964f", "doubtful": "#c27a00", "ruined": "#e0434a", "unknown": "#808894"}
_SERIES = ("#3b82e0", "#e07a1f", "#22964f")
_CURVES = (
    ("model/loss", "eval/loss"),
    ("critic/loss", "generator/loss"),
    ("model/grad_norm", "critic/grad_norm", "generator/grad_norm"),
)
_SAMPLE_FILES = ("report.json", "samples.txt", "samples.png")
_WIDTH, _HEIGHT, _MARGIN, _POINTS, _ROWS = 340, 130, 52, 150, 5
_REDRAW_SECONDS = 1.0
_ROW = "display:flex;flex-wrap:wrap;gap:1em;align-items:flex-start"


def card(client: "Client | None", job: Job) -> str:
    """Shows the job as it is now. With no server to ask, it has only what `job` itself holds."""
    more = []
    with suppress(GradrailError):
        if client and not client._server.is_closed:
            job = client.show(job)
            more = [_curves(client, job), *_samples(client, job)]
    rows = [
        [it.name.removeprefix("eval/"), f"{it.value:.3g} {it.rating or ''}", it.good, it.meaning]
        for it in job.scores
    ]
    scores = [_table(["Score", "Value", "Good", "Meaning"], rows)] if rows else []
    return _html([_heading(job), _verdict(job), *scores, *more])


@contextmanager
def showing_progress(client: "Client", wanted: bool | None) -> Iterator[Callable[[Job], None]]:
    """Yields a function to call with the job as it goes on."""
    ipython: Any = sys.modules.get("IPython")
    if wanted is not False and ipython and hasattr(ipython.get_ipython(), "kernel"):
        yield _LiveCell(client, ipython.display).show
    elif wanted:
        from rich import progress as bars
        from rich.console import Console

        columns = (bars.BarColumn(), bars.MofNCompleteColumn(), bars.TimeRemainingColumn())
        with bars.Progress("{task.description}", *columns, console=Console(stderr=True)) as bar:
            task = bar.add_task("")
            yield lambda job: bar.update(
                task, description=job.state, completed=job.step, total=job.spec["steps"]
            )
    else:
        yield lambda _: None


class _LiveCell:
    def __init__(self, client: "Client", display: Any) -> None:
        self._client, self._drawn_at = client, -math.inf
        self._handle = display.display({"text/plain": ""}, raw=True, display_id=True)

    def show(self, job: Job) -> None:
        """At the end the curves go, since the finished job shows them itself."""
        if job.finished or time.monotonic() > self._drawn_at + _REDRAW_SECONDS:
            parts = [_heading(job)]
            with suppress(GradrailError):
                parts.append(_verdict(job) if job.finished else _curves(self._client, job))
            self._handle.update({"text/html": _html(parts), "text/plain": job._line()}, raw=True)
            self._drawn_at = time.monotonic()


def _element(tag: str, *children: Element | str, **attributes: object) -> Element:
    element = Element(tag, {k.replace("_", "-"): str(v) for k, v in attributes.items()})
    for child in children:
        element.append(child if isinstance(child, Element) else _text("span", child))
    return element


def _text(tag: str, text: str, **attributes: object) -> Element:
    (element := _element(tag, **attributes)).text = text
    return element


def _html(parts: Sequence[Element]) -> str:
    # Jupyter would otherwise take the text between two dollar signs for mathematics.
    root = _element("div", *parts, **{"class": "tex2jax_ignore mathjax_ignore"})
    return tostring(root, "unicode", method="html")


def _prose(text: str) -> list[Element]:
    return [_text("code" if n % 2 else "span", part) for n, part in enumerate(text.split("`"))]


def _heading(job: Job) -> Element:
    steps = job.spec["steps"]
    return _element(
        "p",
        _text("strong", job.name or job.id),
        f" {job.state} ",
        _element("progress", value=job.step, max=steps),
        f" {job.step:,} / {steps:,} ",
        *(f" · {count} {severity}" for severity, count in job.alerts.items()),
        _element("br"),
        *_prose(job.reason or ""),
    )


def _verdict(job: Job) -> Element:
    status = _text(
        "strong", f"{job.verdict.status}. ", style=f"color:{_COLOURS[job.verdict.status]}"
    )
    return _element("p", "Verdict: ", status, *_prose(job.verdict.message))


def _table(headings: Sequence[str], rows: Sequence[Sequence[str]]) -> Element:
    def row(tag: str, cells: Sequence[str]) -> Element:
        return _element("tr", *(_text(tag, cell, style="text-align:left") for cell in cells))

    head, body = row("th", headings), (row("td", cells) for cells in rows)
    table = _element("table", _element("thead", head), _element("tbody", *body))
    return _element("div", table, style="overflow-x:auto;margin:.5em 0")


def _curves(client: "Client", job: Job) -> Element:
    buckets = client.chart(job, _POINTS, metrics=[name for names in _CURVES for name in names])
    charts = ({name: _points(buckets, name) for name in names} for names in _CURVES)
    drawn = ({name: points for name, points in lines.items() if points} for lines in charts)
    return _element("div", *(_chart(lines, job.step) for lines in drawn if lines), style=_ROW)


def _points(buckets: Sequence[Bucket], name: str) -> list[tuple[int, float]]:
    spreads = [(bucket, bucket[name]) for bucket in buckets if name in bucket]
    return [(it.step or bucket.last_step, it.mean) for bucket, it in spreads if it.mean is not None]


def _chart(lines: dict[str, list[tuple[int, float]]], step: int) -> Element:
    steps, values = zip(*(point for points in lines.values() for point in points), strict=True)
    low, high, last = min(values), max(values), max(step, *steps)
    ink = {"fill": "currentColor", "font_size": 11, "text_anchor": "end"}
    shapes = [
        _text("text", f"{high:.3g}", x=_MARGIN - 4, y=12, **ink),
        _text("text", f"{low:.3g}", x=_MARGIN - 4, y=_HEIGHT, **ink),
        _text("text", f"step {last:,}", x=_WIDTH, y=_HEIGHT + 14, **ink),
        _element(
            "path", d=f"M{_MARGIN} 0V{_HEIGHT}H{_WIDTH}", fill="none", stroke=_COLOURS["unknown"]
        ),
    ]
    key = []
    for colour, (name, points) in zip(_SERIES, lines.items(), strict=False):
        places = [
            f"{_MARGIN + (_WIDTH - _MARGIN - 2) * x / last:.1f},"
            f"{_HEIGHT - 4 - (_HEIGHT - 8) * (y - low) / (high - low or 1):.1f}"
            for x, y in points
        ]
        look = {"fill": "none", "stroke": colour, "stroke_linecap": "round"}
        width = 1.5 if places[1:] else 6  # a single point is a dot
        shapes.append(
            _element("polyline", points=" ".join(places[:1] + places), stroke_width=width, **look)
        )
        key.append(_text("span", f"■ {name} ", style=f"color:{colour}"))
    svg = _element("svg", *shapes, width=_WIDTH, height=_HEIGHT + 18, role="img")
    return _element("div", _element("div", *key), svg)


def _samples(client: "Client", job: Job) -> list[Element]:
    last = job.result.step if job.result else job.step
    saved = [checkpoint for checkpoint in client.checkpoints(job) if checkpoint.step <= last]
    if not (names := [name for name in _SAMPLE_FILES if saved and name in saved[-1].files]):
        return []
    with TemporaryDirectory() as folder:
        [path] = client.download(job, folder, step=saved[-1].step, names=names[:1])
        content = Path(path).read_bytes()
    if path.suffix == ".json":
        report = json.loads(content)
        headings = [column["name"] for column in report["columns"]]
        return [_table(headings, report.get("first_rows", [])[:_ROWS])]
    if path.suffix == ".txt":
        return [_text("pre", content.decode(errors="replace"), style="white-space:pre-wrap")]
    source = f"data:image/png;base64,{base64.b64encode(content).decode()}"
    return [
        _element("img", src=source, alt="Samples", width=_WIDTH, style="image-rendering:pixelated")
    ]
