"""Parses numbers as people write them, and reports every reading of ambiguous ones."""

import re
import unicodedata
from collections import Counter
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from ..encoding import Array
from .styles import Style

# These mean "missing" among numbers or dates. In a categorical column they are ordinary categories.
MISSING = frozenset(
    ["", "?", "-", "--", "–", "—", ".", "na", "n/a", "n.a.", "nan", "nat", "null", "none", "#n/a"]  # noqa: RUF001
)
# A longer text is not taken for a number.
_MAX_CHARACTERS = 100
_CURRENCY = "[$€£¥₹]"
_WITH_UNIT = re.compile(
    rf"(?P<sign>[-+]?)(?P<before>{_CURRENCY})? ?(?P<number>[-+]?[.,]?\d[\d.,' ]*?(?:e[-+]?\d+)?)"
    rf"(?P<after> ?(?:%|{_CURRENCY}|°[CF]?)| [^\W\d_]{{1,8}})?",
    re.I,
)
_AROUND_DIGITS = re.compile(r"(?P<before>[^\d.,]*)(?P<digits>[.,]?(?:\d.*)?\d)(?P<after>\D*)")
_GRAMMARS = {
    mark: re.compile(
        rf"[-+]?(?:(?:\d+|[1-9]\d{{0,2}}(?:[{grouping}' ]\d{{3}})+)(?:[{mark}]\d*)?|[{mark}]\d+)"
        r"(?:e[-+]?\d+)?",
        re.I | re.A,
    )
    for mark, grouping in (".,", ",.")
}


class Numbers(NamedTuple):
    by_mark: dict[str, Array]
    """The texts' values under each decimal mark, `.` and `,`; NaN where a text is not a number."""
    unit: str

    def best_marks(self) -> list[str]:
        """Returns the decimal marks under which the most texts are numbers."""
        counts = {mark: np.count_nonzero(~np.isnan(v)) for mark, v in self.by_mark.items()}
        return [mark for mark, count in counts.items() if count == max(counts.values())]


def read_numbers(texts: Sequence[str]) -> Numbers:
    """Parses the texts under both decimal marks.

    A unit is dropped if it is the only one in the column. `(3)` and `3-` are read as -3.
    """
    parts = [_WITH_UNIT.fullmatch(_plain(text)) for text in texts]
    units = [part and (part["before"] or "") + (part["after"] or "").strip() for part in parts]
    found = {unit for unit in units if unit is not None}
    unit = found.pop() if len(found) == 1 else ""
    bare = [
        part["sign"] + part["number"] if part and own == unit else ""
        for part, own in zip(parts, units, strict=True)
    ]
    return Numbers({mark: np.array([_value(t, mark) for t in bare]) for mark in _GRAMMARS}, unit)


def read_each_number(texts: Sequence[str], mark: str) -> Array:
    """Parses each text by itself, whatever its unit, so that none depends on another."""
    parts = (_WITH_UNIT.fullmatch(_plain(text)) for text in texts)
    return np.array([_value(p["sign"] + p["number"], mark) if p else np.nan for p in parts])


def number_style(texts: Sequence[str], values: Array, mark: str) -> Style:
    """Returns the style in which most of the texts are written. `mark` is their decimal mark."""
    around: dict[bool, Counter[tuple[str, str]]] = {False: Counter(), True: Counter()}
    places, groupings = set[int | None](), Counter[str]()
    for text, value in zip(texts, values.tolist(), strict=True):
        if not (parts := _AROUND_DIGITS.fullmatch(text)):
            continue
        around[value < 0][parts["before"], parts["after"]] += 1
        whole, _, fraction = parts["digits"].partition(mark)
        places.add(None if "e" in parts["digits"].lower() else len(fraction))
        groupings.update(re.findall(r"[^\deE+-]", whole))
    before, after = positive = max(around[False], key=around[False].__getitem__, default=("", ""))
    negative = f"-{before.lstrip('+')}", after
    return Style(
        places=places.pop() if len(places) == 1 else None,
        decimal=mark,
        grouping=max(groupings, key=groupings.__getitem__, default=""),
        positive=positive,
        negative=max(around[True], key=around[True].__getitem__, default=negative),
    )


def _plain(text: str) -> str:
    if len(text) > _MAX_CHARACTERS:
        return ""
    text = unicodedata.normalize("NFKC", text).replace("\u2212", "-").replace("\u2019", "'")
    if negative := re.fullmatch(r"\((.+)\)|(.*\d)-", text):
        return f"-{negative[1] or negative[2]}"
    return text


def _value(text: str, mark: str) -> float:
    if not _GRAMMARS[mark].fullmatch(text):
        return np.nan
    return float(re.sub(f"[{'.' if mark == ',' else ','}' ]", "", text).replace(",", "."))
