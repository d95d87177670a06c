"""The report on a table's synthetic rows, as JSON and as one page that needs no other file."""

from collections.abc import Iterator
from functools import cache
from pathlib import Path
from typing import Any, Literal

from pydantic import BaseModel

from ..evaluation.fidelity import Bar, Comparison, Usefulness


class ColumnReport(BaseModel):
    name: str
    type: str
    why: str
    is_made_up: bool
    replaced_rows: int
    comparison: Comparison | None = None
    bars: list[Bar] = []


class RuleReport(BaseModel):
    rule: str
    was_found: bool
    share_kept: float
    """Of the synthetic rows."""


class PrivacyTest(BaseModel):
    name: str
    what: str
    value: float
    expected: float
    error: float
    passed: bool


class Guarantee(BaseModel):
    epsilon: float
    delta: float


class Report(BaseModel):
    format: Literal[1] = 1
    title: str
    real_rows: int | None
    """How many the samples are compared with. Those of a private job are its public ones."""
    held_out_rows: int | None
    synthetic_rows: int
    detection: float | None
    columns: list[ColumnReport]
    pairs: list[Comparison]
    usefulness: Usefulness | None
    rules: list[RuleReport]
    privacy_tests: list[PrivacyTest]
    guarantee: Guarantee | None
    passed: bool
    """False if a privacy test has failed, or there are no rows to test."""
    conclusion: list[str] = []
    first_rows: list[list[str]] = []
    """The first of the synthetic rows, as text."""


def write_report(folder: Path, report: Report) -> None:
    report = report.model_copy(update={"conclusion": [*_privacy(report), *_quality(report)]})
    (folder / "report.json").write_text(report.model_dump_json(indent=1), "utf-8")
    pairs = {frozenset(pair.columns): pair for pair in report.pairs}
    paired = [it.name for it in report.columns if any(it.name in pair for pair in pairs)]
    grid = [(one, [pairs.get(frozenset((one, other))) for other in paired]) for one in paired]
    (folder / "report.html").write_text(_template().render(report=report, grid=grid), "utf-8")


def _privacy(report: Report) -> Iterator[str]:
    if not report.synthetic_rows:
        yield "The model drew no row that keeps the rules, so nothing could be tested."
    if guarantee := report.guarantee:
        yield (
            f"These rows were made with differential privacy, at ε ≤ {guarantee.epsilon:g} and "
            f"δ = {guarantee.delta:g}. However many are drawn, they would be about as likely if "
            "any one real row had been left out. A person who has several rows is protected less."
        )
        yield "This report uses nothing of the private table that the guarantee does not cover."
        return
    if failed := [test for test in report.privacy_tests if not test.passed]:
        yield (
            "Do not share these rows: the model copies its training data. "
            + " ".join(
                f"{t.what}: {t.value:.1%}, where {t.expected:.1%} is natural." for t in failed
            )
            + " Use an earlier checkpoint, train for fewer steps, or train with privacy."
        )
    elif report.privacy_tests:
        yield (
            f"None of {len(report.privacy_tests)} tests finds that the rows copy real ones, or are "
            "closer to them than new real rows would be."
        )
    if (held_out := report.held_out_rows or 0) < 100:
        yield f"Only {held_out} rows were held out, so the tests could miss a small leak."
    made_up = ", ".join(it.name for it in report.columns if it.is_made_up)
    yield (
        f"These columns are made up, and were not learnt: {made_up}."
        if made_up
        else "No column was taken for an identifier or for personal data."
    ) + " All others can hold real values, so check that none of them identifies anyone."
    yield (
        "Tests are evidence, and no proof. For a mathematical guarantee, train with differential "
        "privacy. Share the rows, and not the model's files, which hold more of the data."
    )


def _quality(report: Report) -> Iterator[str]:
    if (auc := report.detection) is not None:
        how = "can hardly" if auc < 0.6 else "can often" if auc < 0.8 else "can easily"
        yield f"A classifier {how} tell these rows from real ones: {auc:.2f}, where 0.5 is a guess."
    if use := report.usefulness:
        yield (
            f"To predict {use.column}, a model that learns from these rows reaches an {use.metric} "
            f"of {use.synthetic:.2f}, against {use.real:.2f} from as many real rows."
        )


@cache
def _template() -> Any:
    import jinja2

    loader = jinja2.FileSystemLoader(Path(__file__).parent)
    environment = jinja2.Environment(
        loader=loader, autoescape=True, undefined=jinja2.StrictUndefined
    )
    environment.filters["share"] = lambda value: f"{value:.1%}"
    return environment.get_template("report.html.j2")
