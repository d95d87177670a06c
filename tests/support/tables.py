"""Reads tables as a job does, and draws rows from them with no network."""

from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import pandas as pd

from gradrail._accounting import open_ledger
from gradrail._protocol import WorkerConfig
from gradrail._spec import parse_spec
from gradrail._spec.uploads import DATASET_FILE
from gradrail.trainer.data.sources import Precedent, load_for_job
from gradrail.trainer.results.conditions import parse_conditions
from gradrail.trainer.results.rows import RowSampler, write_rows


def load(table, task="tabular", privacy=None, precedent=None, **options):
    """`table` is a DataFrame, a CSV file's text, or a file's bytes."""
    spec = parse_spec(
        {"task": task, "data": {"dataset": "0", "kind": "table", **options}, "privacy": privacy}
    )
    precedent = precedent or Precedent(ledger=open_ledger(spec)[1] if privacy else None)
    content = table.to_csv(index=False) if isinstance(table, pd.DataFrame) else table
    with TemporaryDirectory() as folder:
        path = Path(folder, DATASET_FILE)
        path.write_bytes(content.encode() if isinstance(content, str) else content)
        return load_for_job(
            spec, WorkerConfig(), path.parent, {path.name: "t.csv"}, None, precedent
        )


def independent(table):
    """Returns a sampler whose model draws each column by itself, as an untrained one does."""

    def draw(count, seed, where):
        random = np.random.default_rng(seed)
        while True:
            codes = (random.choice(c.codes, 1000, p=c.weights / c.weights.sum()) for c in columns)
            cells = {
                c.name: c.draw_cells(own, random) for c, own in zip(columns, codes, strict=True)
            }
            yield table.absolute(cells)

    columns = table.learnt
    return RowSampler(table, draw)


def write_sample(path, table, count=1000, where=()):
    chunks = independent(table).chunks(count, 0, parse_conditions(where, table))
    write_rows(path, table, chunks)
    return path


def sample(table, count=1000, where=(), **options):
    with TemporaryDirectory() as folder:
        return pd.read_csv(write_sample(Path(folder, "s.csv"), table, count, where), **options)


def as_written(table, count=1000):
    return sample(table, count, dtype=str, keep_default_na=False, sep=table.dialect.separator)
