"""Evaluates a model of a table, and writes its samples and its report, whichever task trains it."""

from functools import cached_property
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd
from PIL import Image

from gradrail._spec import Spec

from ..data.dataset import MIN_EXAMPLES, Dataset
from ..data.encoding import Array
from ..data.tables.combinations import Combinations
from ..data.tables.rules import comparisons_of, holds
from ..data.tables.survey import describe
from ..data.tables.table import Cells, KeptRule, TableEncoding, count_rows, take
from ..data.tables.writing import as_text
from ..evaluation import fidelity
from ..evaluation.assessment import Assessment, Flaw
from ..evaluation.copying import CopyTests, Test
from ..evaluation.scores import Scorer
from ..results import pictures
from ..results.report import (
    ColumnReport,
    Guarantee,
    PrivacyTest,
    Report,
    RuleReport,
    write_report,
)
from ..results.rows import RowSampler, with_made_up, write_rows
from .wgan.assessment import assess

EXPORTED_ROWS = 2000
_COMPARED_ROWS, _SHOWN_ROWS = 50_000, 10


class Scores(NamedTuple):
    examples: Array
    labels: Array | None
    metrics: dict[str, float]
    assessment: Assessment
    tests: list[Test]


class RowReporter:
    def __init__(self, spec: Spec, data: Dataset, eval_samples: int) -> None:
        assert isinstance(data.encoding, TableEncoding)
        self._spec, self._data, self._table, self._count = spec, data, data.encoding, eval_samples
        # A private job is compared only with its public `eval.data`, if it has any.
        self._shown = data.test if data.is_private else data
        self._last: tuple[bytes, Scores] | None = None

    @cached_property
    def scorer(self) -> Scorer | None:
        return Scorer(self._shown, self._count) if self._shown else None

    def evaluate(self, sampler: RowSampler) -> tuple[Scores | None, Image.Image]:
        cells = self._draw(sampler)
        return self._score(cells, sampler), self._picture(cells)

    def export(self, sampler: RowSampler, folder: Path) -> None:
        cells, seed = self._draw(sampler), self._spec.seed
        whole = [*with_made_up(self._table, [take(cells, slice(EXPORTED_ROWS))], seed)]
        for name in ("samples.csv", *["samples.parquet"] * self._table.dialect.is_parquet):
            write_rows(folder / name, self._table, whole)
        self._picture(cells).save(folder / "samples.png")
        write_report(folder, self._report(whole[0], self._score(cells, sampler)))

    def _draw(self, sampler: RowSampler) -> Cells:
        return sampler.some(max(self._count, EXPORTED_ROWS), self._spec.seed)

    def _picture(self, cells: Cells) -> Image.Image:
        real = self.scorer.examples if self.scorer else None
        return pictures.draw(self._table.as_examples(cells), self._table, real)

    def _score(self, cells: Cells, sampler: RowSampler) -> Scores | None:
        """A checkpoint usually follows an evaluation of the same rows, so the last is kept."""
        if not self.scorer:
            return None
        table, is_stuck = self._table, count_rows(cells) < MIN_EXAMPLES
        cells = sampler.unruled(EXPORTED_ROWS, self._spec.seed) if is_stuck else cells
        key = pd.util.hash_pandas_object(pd.DataFrame(cells)).to_numpy().tobytes()
        if self._last and self._last[0] == key:
            return self._last[1]
        some = take(cells, slice(self._count))
        labels = table.by_name[table.label].code(some[table.label]) if table.label else None
        metrics = self.scorer.score(examples := table.as_examples(some), labels)
        tests = [] if self._data.is_private else self._copy_tests.run(cells)
        metrics |= {"eval/copies": tests[0].value} if tests else {}
        found = assess(metrics, self.scorer, "table")
        flaws = [*map(_flaw_of, [test for test in tests if not test.passed][:1]), *found.flaws]
        if is_stuck:
            flaws.insert(0, Flaw("Hardly a row keeps `data.rules`. Check them.", ruins=True))
        scores = Scores(examples, labels, metrics, found._replace(flaws=flaws), tests)
        self._last = key, scores
        return scores

    @cached_property
    def _real(self) -> Cells | None:
        return _rows_of(self._shown, self._shown.training) if self._shown else None

    @cached_property
    def _held_out(self) -> Cells:
        data = self._data
        return (
            _rows_of(data.test, data.test.training) if data.test else _rows_of(data, data.held_out)
        )

    @cached_property
    def _copy_tests(self) -> CopyTests:
        assert self._real
        return CopyTests(self._real, self._held_out)

    def _report(self, rows: Cells, scores: Scores | None) -> Report:
        table, privacy, count = self._table, self._spec.privacy, count_rows(rows)
        real = take(self._real, slice(_COMPARED_ROWS)) if self._real and count else None
        compared, useful = fidelity.compare(real, rows) if real else [], None
        if real:  # a private job's public rows are split in two
            half = count_rows(real) // 2
            halves = take(real, slice(half)), take(real, slice(half, None))
            known, test = halves if privacy else (real, take(self._held_out, slice(5000)))
            useful = fidelity.usefulness(table, self._spec.data.label_name, known, rows, test)
        by_column = {it.columns[0]: it for it in compared if len(it.columns) == 1}
        tests = scores.tests if scores else []
        first = [as_text(column, rows[column.name][:_SHOWN_ROWS]) for column in table.columns]
        return Report(
            title=f"Synthetic rows of {self._spec.name}" if self._spec.name else "Synthetic rows",
            real_rows=count_rows(self._real) if self._real else None,
            held_out_rows=None if privacy else count_rows(self._held_out),
            synthetic_rows=count,
            detection=scores.metrics["eval/detection"] if scores else None,
            columns=[
                ColumnReport(
                    name=it.name,
                    type=describe(it),
                    why=it.why,
                    is_made_up=it.type == "id",
                    replaced_rows=it.replaced_rows,
                    comparison=by_column.get(it.name),
                    bars=fidelity.bars(it, real[it.name] if real else None, rows[it.name])
                    if it.type != "id" and count
                    else [],
                )
                for it in table.columns
            ],
            pairs=[it for it in compared if len(it.columns) == 2],
            usefulness=useful,
            rules=[
                RuleReport(rule=it.text, was_found=it.was_found, share_kept=self._kept(it, rows))
                for it in table.rules
            ],
            privacy_tests=[PrivacyTest(**it._asdict(), passed=it.passed) for it in tests],
            guarantee=Guarantee(epsilon=privacy.epsilon, delta=privacy.delta or 0)
            if privacy
            else None,
            passed=bool(count) and all(test.passed for test in tests),
            first_rows=[[*row] for row in zip(*first, strict=True)],
        )

    def _kept(self, rule: KeptRule, rows: Cells) -> float:
        if rule.kind == "together":
            is_kept = Combinations(rule).holds(rows)
        elif rule.kind == "unique":
            frame = pd.DataFrame({name: rows[name] for name in rule.columns.values()})
            is_kept = (~frame.duplicated() | (frame == "").all(axis=1)).to_numpy()
        else:
            each = [holds(it, rows, self._table.by_name) for it in comparisons_of(rule)]
            is_kept = np.all(each, axis=0)
        return float(is_kept.mean()) if len(is_kept) else 0.0


def _rows_of(data: Dataset, indices: Array) -> Cells:
    return take(dict(data.cells), np.random.default_rng(0).permutation(indices))


def _flaw_of(test: Test) -> Flaw:
    return Flaw(
        f"It copies its training data, so do not share its rows. {test.what}: {test.value:.0%}, "
        f"where {test.expected:.0%} is natural. Take an earlier checkpoint, or use `privacy`.",
        ruins=True,
    )
