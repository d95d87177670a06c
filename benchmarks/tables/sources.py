"""The real tables that are learnt, each split into rows to train on and rows to test with."""

from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

import pandas as pd
from sklearn import datasets


class Split(NamedTuple):
    train: pd.DataFrame
    test: pd.DataFrame
    target: str


def _classes(frame: pd.DataFrame) -> pd.DataFrame:
    return frame.assign(target="class " + frame["target"].astype(str))


# Each with its reader, the column to predict, and the share of its rows that is trained on.
TABLES: dict[str, tuple[Callable[[Path], pd.DataFrame], str, float]] = {
    "adult": (
        lambda data: pd.read_csv(data / "tables/adult.csv", skipinitialspace=True),
        "income",
        26_000 / 32_561,
    ),
    "wine": (
        lambda data: pd.read_csv(data / "tables/winequality-red.csv", sep=";").drop_duplicates(),
        "quality",
        0.7,
    ),
    "geyser": (lambda data: pd.read_csv(data / "tables/geyser.csv"), "waiting", 0.7),
    "cancer": (lambda _: _classes(datasets.load_breast_cancer(as_frame=True).frame), "target", 0.7),
}


def split(name: str, data: Path, seed: int) -> Split:
    read, target, share = TABLES[name]
    rows = read(data).sample(frac=1, random_state=seed).reset_index(drop=True)
    count = round(share * len(rows))
    return Split(rows[:count], rows[count:], target)
