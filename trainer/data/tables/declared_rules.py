"""Matches the rules in a spec to a table's columns, and checks them against its rows."""

from collections.abc import Callable, Iterator

import numpy as np
import pandas as pd

from gradrail._spec.base import suggest
from gradrail._spec.rules import Operation, Rule, Together, names_in, parse_rule

from ...errors import InputError
from .rules import Columns, comparisons_of, holds
from .table import Cells, KeptRule

# A rule that more of the data's rows break is taken for a mistake in the rule.
_MAX_BROKEN_SHARE = 0.05


def match_rule(rule: Rule, columns: Columns) -> KeptRule:
    """Raises if the rule names a column that the table lacks, or one that it cannot apply to."""
    if isinstance(rule, str):
        names = [name for comparison in parse_rule(rule) for name in names_in(comparison)]
        kept = KeptRule(kind="comparison", text=rule, columns={})
    else:
        is_together = isinstance(rule, Together)
        names = rule.together if isinstance(rule, Together) else rule.unique
        kept = KeptRule(kind="together" if is_together else "unique", text=str(rule), columns={})
    kept.columns = {name: _column_named(name, columns, kept) for name in names}
    for problem in _problems(kept, columns):
        raise InputError(f"data.rules: `{kept.text}` {problem}")
    return kept


def check_rule(
    rule: KeptRule, cells: Cells, columns: Columns, locate: Callable[[int], str]
) -> Iterator[str]:
    """Yields a warning if a few of the data's rows break the rule, and raises if many do."""
    is_broken = ~np.all([holds(it, cells, columns) for it in comparisons_of(rule)], axis=0)
    if rule.kind == "unique" and set(rule.columns.values()) <= cells.keys():
        is_broken = pd.DataFrame({n: cells[n] for n in rule.columns.values()}).duplicated().array
    if not np.any(is_broken):
        return
    message = (
        f"`{rule.text}` does not hold in {np.sum(is_broken):,} of {len(is_broken):,} rows, the "
        f"first at {locate(int(np.argmax(is_broken)))}."
    )
    if np.mean(is_broken) > _MAX_BROKEN_SHARE:
        raise InputError(f"data.rules: {message} Correct the rule, or those rows.")
    yield f"{message} Samples keep it all the same."


def _column_named(name: str, columns: Columns, rule: KeptRule) -> str:
    alike = [other for other in columns if other.casefold() == name.casefold()]
    if name in columns or len(alike) == 1:
        return name if name in columns else alike[0]
    whole = [it for it in columns if it in rule.text and name in it and rule.kind == "comparison"]
    remedy = f"Put `{whole[0]}` between backticks." if whole else suggest(name, columns)
    raise InputError(f"data.rules: `{rule.text}` names `{name}`, which samples lack. {remedy}")


def _problems(rule: KeptRule, columns: Columns) -> Iterator[str]:
    if rule.kind == "together" and len(set(rule.columns.values())) < 2:
        yield "needs two different columns."
    for name in rule.columns.values():
        if columns[name].type == "id" and rule.kind != "unique":
            yield (
                f"names `{name}`, which is made up and not learnt. To learn it, set "
                f"`data.columns.{name}` to `categorical` or `integer`."
            )
    for comparison in comparisons_of(rule):
        texts = [name for name in names_in(comparison) if columns[name].type == "categorical"]
        if texts and not _compares_two(comparison, texts):
            yield f"computes with `{texts[0]}`, which holds no numbers or dates."


def _compares_two(comparison: Operation, names: list[str]) -> bool:
    return comparison.sign in ("==", "!=") and [comparison.left, comparison.right] == names
