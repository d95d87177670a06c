"""Finds the rules that hold in all of a table's rows, and would not by chance.

A rule counts only if it breaks in many rows once its columns are shuffled apart. So
`age <= salary` is none.
"""

from collections.abc import Iterator, Sequence
from itertools import combinations, permutations

import numpy as np
import pandas as pd

from gradrail._spec.rules import MAX_RULES, Together, names_in, quoted

from ..encoding import Array
from .combinations import with_combinations
from .declared_rules import match_rule
from .rules import Columns, comparisons_of, holds, tolerance_of, value_of
from .table import Cells, KeptRule, count_rows, take

# If chance would break a rule this often, it leaves it unbroken once in three million times.
_MIN_BROKEN = 15
# Every candidate is tried on a few rows, and only those that pass on more.
_FIRST_ROWS, _NEXT_ROWS = 16, 300
# The search takes this many of a table's first columns, and fewer for formulas of three.
_MAX_COLUMNS, _MAX_COLUMNS_FOR_THREE = 100, 15
_MAX_TOGETHER, _MIN_COVERED = 20, 0.95
# Each form with its arithmetic, and the operands whose order does not matter.
_FORMS = (
    ("{}", lambda a: a, 1),
    ("{} + {}", np.add, 2),
    ("{} * {}", np.multiply, 2),
    ("{} / {}", np.divide, 1),
    ("{} + {} + {}", lambda a, b, c: a + b + c, 3),
    ("{} + {} - {}", lambda a, b, c: a + b - c, 2),
    ("{} * {} * {}", lambda a, b, c: a * b * c, 3),
    ("{} * {} + {}", lambda a, b, c: a * b + c, 2),
    ("{} * {} - {}", lambda a, b, c: a * b - c, 2),
    ("{} * {} * (1 - {})", lambda a, b, c: a * b * (1 - c), 2),
)


def find_rules(
    cells: Cells, columns: Columns, given: Sequence[KeptRule], min_rows: int
) -> list[KeptRule]:
    """Returns the rules that the `given` ones do not cover."""
    distinct = np.flatnonzero(~pd.DataFrame(cells).duplicated())  # a repeated row is no evidence
    search = _Search(take(cells, np.random.default_rng(0).permutation(distinct)), columns, given)
    search.find_formulas()
    search.find_orders()
    for rule in search.fixed_combinations():
        rule = with_combinations(rule, cells, min_rows)
        # Rare combinations are dropped. For a quantity, that must not cut off much of its range.
        has_quantity = any(columns[name].ranked for name in rule.columns.values())
        if sum(rule.rows) > _MIN_COVERED * count_rows(cells) * has_quantity:
            search.rules.append(rule)
    return [rule.model_copy(update={"was_found": True}) for rule in search.rules[len(given) :]]


class _Search:
    def __init__(self, cells: Cells, columns: Columns, given: Sequence[KeptRule]) -> None:
        self._cells, self._columns, self.rules = cells, columns, list(given)
        self._some = take(cells, slice(_NEXT_ROWS))
        self._quantities = [
            name
            for name in cells
            if cells[name].dtype != object and len(columns[name].values) > 1 and "`" not in name
        ][:_MAX_COLUMNS]

    def find_formulas(self) -> None:
        for target, formula in self._likely_formulas():
            rule = match_rule(f"{quoted(target)} == {formula}", self._columns)
            names = set(rule.columns.values())
            # Solved for another column, a formula that is known already would be found again.
            is_new = target not in self._formulas() and not any(
                target in self._sources_of(name) for name in names - {target}
            )
            if is_new:
                self._try(rule, target)

    def find_orders(self) -> None:
        names, formulas = self._quantities, self._formulas()
        values = np.array([self._some[name] for name in names]).reshape(
            len(names), -1 if names else 0
        )
        known = {(it.left, it.right) for rule in self.rules for it in comparisons_of(rule)}
        kinds = {name: self._columns[name].type.replace("datetime", "date") for name in names}
        kinds = {name: kind.replace("integer", "numeric") for name, kind in kinds.items()}
        pairs = [
            (low, high)
            for low, own in zip(names, values, strict=True)
            for high, is_broken in zip(names, np.any(own > values, axis=1).tolist(), strict=True)
            if not is_broken and low != high and kinds[low] == kinds[high]
            if low not in formulas.get(high, ()) and high not in formulas.get(low, ())
        ]
        true = {pair for pair in pairs if not (self._cells[pair[0]] > self._cells[pair[1]]).any()}
        whole = [name for name in names if not self._columns[name].has_missing]
        for low, high in (pair for pair in pairs if pair in true - known):
            if not any({(low, middle), (middle, high)} <= true for middle in whole):
                self._try(match_rule(f"{quoted(low)} <= {quoted(high)}", self._columns), high)

    def fixed_combinations(self) -> Iterator[KeptRule]:
        """Yields a rule for each column that decides others, as a postcode does its city."""
        codes = {n: pd.factorize(it, use_na_sentinel=False)[0] for n, it in self._cells.items()}
        sizes = {name: int(own.max()) + 1 for name, own in codes.items()}
        names = [name for name in codes if 1 < sizes[name] <= len(codes[name]) / 2]
        names = sorted(names[: 2 * _MAX_COLUMNS], key=lambda name: -sizes[name])
        names = [name for name in names if name not in self._formulas()]
        covered = [set(it.columns.values()) for it in self.rules if it.kind == "together"]
        for key in (it for it in names if self._columns[it].type in ("categorical", "integer")):
            decided = [
                name
                for name in names
                if name != key
                and not _mismatches(codes[key][: 10 * _NEXT_ROWS], codes[name][: 10 * _NEXT_ROWS])
                and not _mismatches(codes[key], codes[name])
                and _mismatches(codes[key], np.roll(codes[name], 1)) >= _MIN_BROKEN
            ]
            group = {key, *decided[: _MAX_TOGETHER - 1]}
            if decided and not any(group <= other for other in covered):
                covered.append(group)
                rule = Together.model_construct(together=[n for n in codes if n in group])
                yield match_rule(rule, self._columns)

    def _likely_formulas(self) -> Iterator[tuple[str, str]]:
        """Yields each column with the formulas that give its first rows, the simplest first."""
        names, first = self._quantities, take(self._cells, slice(_FIRST_ROWS))
        values = np.array([value_of(name, first, self._columns) for name in names])
        for form, compute, unordered in _FORMS:
            count = form.count("{}")
            places = range(len(names) if count < 3 or len(names) <= _MAX_COLUMNS_FOR_THREE else 0)
            chosen = [
                (*head, *tail)
                for head in combinations(places, unordered)
                for tail in permutations(set(places) - {*head}, count - unordered)
            ]
            if not chosen:
                continue
            with np.errstate(all="ignore"):
                results = compute(*values[np.array(chosen).T])
            for place, own in reversed([*enumerate(values)]):
                slack = tolerance_of(self._columns[names[place]], own)
                fits = ~(np.abs(results - own) > slack).any(axis=1)
                is_varied = len(np.unique(own)) > 2 or self._columns[names[place]].ranked
                for operands in (chosen[n] for n in np.flatnonzero(fits & is_varied)[:MAX_RULES]):
                    if place not in operands:
                        yield names[place], form.format(*(quoted(names[n]) for n in operands))
        yield from self._likely_multiples()

    def _likely_multiples(self) -> Iterator[tuple[str, str]]:
        ranked = [name for name in self._quantities if self._columns[name].ranked]
        for base, target in combinations(ranked, 2):
            is_known = ~np.isnan(self._some[base] + self._some[target])
            x, y = self._some[base][is_known], self._some[target][is_known]
            if x.any() and np.abs(y - (factor := x @ y / (x @ x)) * x).max() < 0.1 * y.std():
                for digits in (2, 4, 6):
                    yield target, f"{factor:.{digits}g} * {quoted(base)}"

    def _formulas(self) -> dict[str, set[str]]:
        """Returns the columns that each computed one is computed from."""
        parts = (part for rule in self.rules for part in comparisons_of(rule))
        return {str(it.left): set(names_in(it.right)) for it in parts if it.sign == "=="}

    def _sources_of(self, name: str) -> set[str]:
        formulas, found = self._formulas(), {name}
        for _ in formulas:
            found = found.union(*(formulas.get(source, ()) for source in found))
        return found

    def _try(self, rule: KeptRule, shuffled: str) -> None:
        [comparison], columns = comparisons_of(rule), self._columns
        if len(self.rules) >= MAX_RULES or not holds(comparison, self._some, columns).all():
            return
        apart = self._cells | {shuffled: np.roll(self._cells[shuffled], 1)}
        is_telling = (~holds(comparison, apart, columns)).sum() >= _MIN_BROKEN
        if is_telling and holds(comparison, self._cells, columns).all():
            self.rules.append(rule)


def _mismatches(keys: Array, values: Array) -> int:
    """Returns how many rows have another value than the last row with the same key."""
    last = np.zeros(keys.max() + 1, values.dtype)
    last[keys] = values
    return int((last[keys] != values).sum())
