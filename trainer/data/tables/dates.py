"""Parses dates, times of day and durations, as people and databases write them."""

import re
from collections import Counter
from collections.abc import Iterator, Sequence
from datetime import date
from itertools import product
from typing import get_args

import numpy as np
import pandas as pd

from ..encoding import Array
from .styles import COMPACT_DATE, DAY_SECONDS, DurationForm, Style, best_fit

ISO = "ISO8601"
_DAYS = (
    *("%Y/%m/%d", "%d.%m.%Y", "%d %b %Y", "%d %B %Y", "%b %d, %Y", "%B %d, %Y", "%d-%b-%Y"),
    *("%d/%m/%Y", "%m/%d/%Y", "%d-%m-%Y", "%m-%d-%Y", "%d/%m/%y", "%m/%d/%y", "%d-%b-%y"),
)
_TIMES = ("", " %H:%M", " %H:%M:%S", " %I:%M %p", " %I:%M:%S %p")
_RELEASED_FORMATS = (ISO, *(day + time for day in _DAYS for time in _TIMES))
_FORMATS = (
    *_RELEASED_FORMATS,
    *(day + time for day in _DAYS for time in (" %H:%M:%S.%f", " %I.%M.%S.%f %p")),
    *(f"%Y-%m-%d %H:%M:%S{fraction} UTC" for fraction in ("", ".%f")),
    *("%d.%m.%y" + time for time in _TIMES),
)
_DATE_SHAPE = re.compile(r"\w{1,9}[-/. ]\w{1,9},?[-/. ]\d{1,4}([T ]\d.*)?")
_COMPACT_SHAPE = re.compile(r"(19|20)\d\d[01]\d[0-3]\d")
_ZONE = r"(?P<zone> ?(?:Z|UTC|(?P<sign>[-+])(?P<ahead>\d\d):?(?P<ahead_minutes>\d\d)?))?"
_ISO_SHAPE = re.compile(
    r"\d{4}-\d\d-\d\d(?:(?P<between>[T ])\d\d:\d\d(?P<seconds>:\d\d)?(?:\.\d+)?)?" + _ZONE
)
_CLOCK = re.compile(
    r"(?P<minus>-)?(?:(?P<days>\d{1,5}) days?,? ?)?(?:(?P<hours>\d{1,6}):(?P<minutes>[0-5]\d)"
    r"(?::(?P<seconds>[0-5]\d(?:\.\d{1,9})?))?)?(?P<half> ?[AP]M)?" + _ZONE,
    re.I | re.A,
)
_ISO_DURATION = re.compile(
    r"(?P<minus>-)?P(?=\d+D|T\d)(?:(?P<days>\d{1,5})D)?(?:T(?:(?P<hours>\d{1,6})H)?"
    r"(?:(?P<minutes>\d{1,6})M)?(?:(?P<seconds>\d{1,9}(?:\.\d{1,9})?)S)?)?",
    re.A,
)
_UNITS = {"days": DAY_SECONDS, "hours": 3600, "minutes": 60, "seconds": 1}
# A spreadsheet's number for 1 January 1970.
SERIAL_OF_1970 = 25_569
# Dates with two-digit years may reach as far back as births do, and as far ahead as expiry dates.
_YEARS_BACK, _YEARS_AHEAD = 120, 15


def date_formats(texts: Sequence[str], *, as_released: bool = False) -> list[str]:
    """Returns the date formats that fit the most texts, provided that they fit more than half."""
    shaped = [text for text in texts if _DATE_SHAPE.fullmatch(text)]
    if len(shaped) * 2 <= len(texts):
        return []
    forms = _RELEASED_FORMATS if as_released else _FORMATS
    likely = [form for form in forms if not np.isnan(read_dates(shaped[:20], form)).all()]
    counts = {form: np.count_nonzero(~np.isnan(read_dates(shaped, form))) for form in likely}
    most = max(counts.values(), default=0)
    return [form for form, count in counts.items() if count == most and 2 * most > len(texts)]


def are_compact_dates(texts: Sequence[str]) -> bool:
    """True if all are dates such as 20241231. Other numbers would not all be valid ones."""
    is_shaped = len(texts) > 2 and all(map(_COMPACT_SHAPE.fullmatch, texts))
    return is_shaped and not np.isnan(read_dates(texts, COMPACT_DATE)).any()


def read_dates(texts: Sequence[str], form: str, first_year: int | None = None) -> Array:
    """Returns seconds since 1970, in UTC if the texts have zones; NaN where one does not parse.

    A year of two digits is read as the first such year from `first_year` on.
    """
    given = pd.Series(texts, dtype=str)
    if form == ISO:
        given = given.str.replace(r" UTC$", "Z", regex=True)
    moments = pd.to_datetime(given, format=form, errors="coerce", utc=True).dt.tz_localize(None)
    exact = moments.to_numpy("datetime64[us]")
    if first_year is not None:
        months = exact.astype("datetime64[M]")
        centuries = (months.astype(np.int64) // 12 + 1970 - first_year) // 100
        exact = months - np.where(np.isnat(exact), 0, 1200 * centuries) + (exact - months)
    return np.where(np.isnat(exact), np.nan, exact.astype(np.int64) / 1e6)


def first_year_of(seconds: Array, *, is_past: bool) -> int:
    """Returns the start of the hundred years in which a column's two-digit years lie.

    They are taken to be as close together as they can be, and then as late as is plausible: the
    first has begun, and the last has too if `is_past`, and is otherwise not far ahead.
    """
    known = seconds[~np.isnan(seconds)].astype("datetime64[s]").astype("datetime64[Y]")
    years, now = np.unique((known.astype(np.int64) + 1970) % 100), date.today().year
    if not len(years):
        return now - 99
    gaps = np.diff(years, prepend=years[-1] - 100)
    span = 100 - int(gaps.max())
    latest_start = min(now, now + _YEARS_AHEAD * (not is_past) - span)
    start = latest_start - (latest_start - int(years[gaps.argmax()])) % 100
    return start - (99 - span) // 2 if start >= now - _YEARS_BACK else now - 99


def read_clocks(texts: Sequence[str]) -> tuple[Array, bool]:
    """Returns times or durations in seconds, or NaN, and whether all can be times of day."""
    values, are_times = np.full(len(texts), np.nan), True
    for place, text in enumerate(texts):
        match = _ISO_DURATION.fullmatch(text) or _CLOCK.fullmatch(text)
        parts = match.groupdict() if match else {}
        if not any(map(parts.get, _UNITS)):
            continue
        seconds = sum(float(parts[unit] or 0) * size for unit, size in _UNITS.items())
        if half := parts.get("half"):
            seconds = seconds % (DAY_SECONDS / 2) + DAY_SECONDS / 2 * ("p" in half.lower())
        values[place] = round(-seconds if parts["minus"] else seconds, 6)
        are_times &= ":" in text and not parts["days"] and 0 <= values[place] < DAY_SECONDS
    return values, are_times


def date_style(texts: Sequence[str], values: Array, form: str, first_year: int | None) -> Style:
    """Where the texts have several zones, samples get the commonest."""
    base = Style(places=_fraction_digits(texts), first_year=first_year)
    if form == ISO:
        shapes = [shape for text in texts if (shape := _ISO_SHAPE.fullmatch(text))]
        between = _commonest([shape["between"] for shape in shapes if shape["between"]])
        form = "%Y-%m-%d" + f"{between}%H:%M" * bool(between)
        form += ":%S" * any(shape["seconds"] for shape in shapes) + ".%f" * bool(base.places)
        if zoned := [shape for shape in shapes if shape["zone"]]:
            base.zone = _commonest([shape["zone"] for shape in zoned])
            zone = next(shape for shape in zoned if shape["zone"] == base.zone)
            ahead = 3600 * int(zone["ahead"] or 0) + 60 * int(zone["ahead_minutes"] or 0)
            base.zone_seconds = -ahead if zone["sign"] == "-" else ahead
    return best_fit(_spellings(base, form.replace("%z", "+0000")), texts, values)


def time_style(texts: Sequence[str], values: Array) -> Style:
    shapes = [shape for text in texts if (shape := _CLOCK.fullmatch(text))]
    zone = _commonest([shape["zone"] or "" for shape in shapes])
    base, half = Style(places=_fraction_digits(texts), zone=zone), shapes and shapes[0]["half"]
    form = ":%M" + ":%S" * any(shape["seconds"] for shape in shapes) + ".%f" * bool(base.places)
    form = f"%I{form}{half[:-2]}%p" if half else f"%H{form}"
    return best_fit(_spellings(base, form), texts, values)


def duration_style(texts: Sequence[str], values: Array) -> Style:
    forms = get_args(DurationForm)
    if any(text.lstrip("-").startswith("P") for text in texts):
        forms = ("iso",)
    places = _fraction_digits(texts)
    return best_fit((Style(duration=form, places=places) for form in forms), texts, values)


def _spellings(base: Style, form: str) -> Iterator[Style]:
    for is_upper, *unpadded in product((False, True), ("", "d"), ("", "m"), ("", "HI")):
        pattern = form
        for letter in "".join(unpadded):
            pattern = pattern.replace(f"%{letter}", f"%-{letter}")
        yield base.model_copy(update={"pattern": pattern, "is_upper": is_upper})


def _fraction_digits(texts: Sequence[str]) -> int:
    fractions = (re.search(r"(?::\d\d|\d\d\.\d\d\.\d\d|[TM]\d+)\.(\d+)", text) for text in texts)
    return min(max((len(found[1]) for found in fractions if found), default=0), 9)


def _commonest(texts: Sequence[str]) -> str:
    return Counter(texts).most_common(1)[0][0] if texts else ""
