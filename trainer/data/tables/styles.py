"""How a table was written, so that samples can be written in the same way."""

import re
from collections.abc import Callable, Iterable, Sequence
from datetime import datetime, timedelta
from functools import partial
from typing import Literal

import numpy as np
from pydantic import BaseModel

from ..encoding import Array

DAY_SECONDS = 86_400
COMPACT_DATE = "%Y%m%d"
_EPOCH = datetime(1970, 1, 1)
_SECONDS_OF_YEARS = (-62_135_596_800, 253_402_300_799)  # those of the years 1 to 9999
_UNPADDED = re.compile(r"%-[dmHI]")
DurationForm = Literal["clock", "padded_clock", "minutes", "pandas", "postgres", "python", "iso"]


class Dialect(BaseModel):
    """What applies to a whole file."""

    separator: str = ","
    newline: str = "\r\n"
    encoding: str = "utf-8"
    has_byte_order_mark: bool = False
    is_parquet: bool = False
    pandas: str | None = None
    """A Parquet file's pandas metadata, as JSON. It names the index and the columns' dtypes."""


class Style(BaseModel):
    """What applies to one column of numbers, dates, times or durations."""

    missing: str = ""
    places: int | None = None
    """The digits after the decimal mark, if every cell has as many."""
    decimal: str = "."
    grouping: str = ""
    positive: tuple[str, str] = ("", "")
    negative: tuple[str, str] = ("-", "")
    """What stands before and after the digits: signs, brackets and units."""
    pattern: str | None = None
    """For dates and times, a `strftime` format, in which `%-d` is a day with no leading zero."""
    is_upper: bool = False
    zone: str = ""
    zone_seconds: int = 0
    """What follows a time, such as `+02:00`, and how far that is ahead of UTC."""
    first_year: int | None = None
    """The earliest year that two digits stand for."""
    duration: DurationForm | None = None

    def write(self, cells: Array) -> list[str]:
        write: Callable[[float], str] = self._moment if self.pattern else self._number
        write = partial(self._duration, self.duration) if self.duration else write
        distinct, places = np.unique(cells, return_inverse=True)
        texts = [write(value) if value == value else self.missing for value in distinct.tolist()]
        return list(np.array(texts, object)[places])

    def _number(self, value: float) -> str:
        if self.places is not None:
            digits = f"{abs(value):,.{self.places}f}"
        else:
            digits = f"{abs(value):,}".removesuffix(".0")
        before, after = self.negative if value < 0 else self.positive
        whole, point, fraction = digits.partition(".")
        return (
            f"{before}{whole.replace(',', self.grouping)}{point and self.decimal}{fraction}{after}"
        )

    def _moment(self, seconds: float) -> str:
        earliest, latest = _SECONDS_OF_YEARS
        moment = _EPOCH + timedelta(seconds=min(max(seconds + self.zone_seconds, earliest), latest))
        pattern = str(self.pattern).replace("%Y", f"{moment.year:04}")
        pattern = pattern.replace("%f", f"{moment.microsecond:06}000"[: self.places])
        if "%-" in pattern:
            pattern = _UNPADDED.sub(lambda it: str(int(moment.strftime(f"%{it[0][2]}"))), pattern)
        text = moment.strftime(pattern) + self.zone
        return text.upper() if self.is_upper else text

    def _duration(self, form: DurationForm, value: float) -> str:
        whole, fraction = divmod(round(abs(value) * 1e6), 10**6)
        hours, minutes, sign = whole // 3600, whole // 60 % 60, "-" * (value < 0)
        seconds = f"{whole % 60:02}" + f".{fraction:06}000"[: self.places + 1 if self.places else 0]
        days, rest = divmod(hours, 24)
        counted = f"{days} day{'s' * (days != 1)}" if days else ""
        return sign + {
            "clock": f"{hours}:{minutes:02}:{seconds}",
            "padded_clock": f"{hours:02}:{minutes:02}:{seconds}",
            "minutes": f"{hours:02}:{minutes:02}",
            "pandas": f"{days} days {rest:02}:{minutes:02}:{seconds}",
            "postgres": f"{counted} {rest:02}:{minutes:02}:{seconds}".strip(),
            "python": f"{counted}{', ' * bool(days)}{rest}:{minutes:02}:{seconds}",
            "iso": f"P{days}DT{rest}H{minutes}M{seconds.removeprefix('0')}S",
        }[form]  # fmt: skip


def best_fit(candidates: Iterable[Style], texts: Sequence[str], values: Array) -> Style:
    """Returns the first of the styles that write the most of these values as they were written."""
    return max(candidates, key=lambda style: sum(map(str.__eq__, style.write(values), texts)))
