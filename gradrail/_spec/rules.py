"""The rules that hold in every row of a table, and the parser of those written as text.

Python's parser gives the tree, in which only arithmetic is allowed. Nothing is ever evaluated as
Python, and a column's name never reaches the parser.
"""

import ast
import re
from collections.abc import Iterator
from itertools import pairwise
from typing import Annotated, Any, NamedTuple

from pydantic import Field, ValidationError, ValidatorFunctionWrapHandler, WrapValidator

from .base import Name, Section, conflict

MAX_RULES = 100
_MAX_CHARACTERS, _MAX_TOKENS = 1000, 100
_TOKEN = re.compile(
    r"\s*(?:(?P<number>(?:\d+\.?\d*|\.\d+)(?:[eE][-+]?\d+)?(?!\w))"
    r"|`(?P<quoted>[^`]+)`|(?P<name>\w+(?:\.\w+)*)|(?P<sign>[<>=!]=|[-+*/()<>=]))"
)
_ARITHMETIC = {ast.Add: "+", ast.Sub: "-", ast.Mult: "*", ast.Div: "/"}
_RELATIONS = {ast.Lt: "<", ast.LtE: "<=", ast.Gt: ">", ast.GtE: ">=", ast.Eq: "==", ast.NotEq: "!="}
_HOW = (
    "Compare columns and numbers, as in `start <= end` or `total == price * quantity`, and put a "
    "name with spaces or signs between backticks."
)


class Operation(NamedTuple):
    left: "Expression"
    sign: str
    right: "Expression"


# A text is a column's name.
Expression = str | float | Operation


def names_in(expression: Expression) -> Iterator[str]:
    if isinstance(expression, Operation):
        yield from (*names_in(expression.left), *names_in(expression.right))
    elif isinstance(expression, str):
        yield expression


def quoted(name: str) -> str:
    """Returns a column's name as a rule writes it."""
    return name if re.fullmatch(r"[^\W\d]\w*", name) else f"`{name}`"


def parse_rule(text: str) -> list[Operation]:
    """Returns the rule's comparisons, with `>` turned round and a formula's column on the left.

    Raises `ValueError`, with a message for the user, if it is no rule.
    """
    names: list[str] = []
    try:
        tree = ast.parse(" ".join(_tokens(text, names)), mode="eval").body
    except SyntaxError:
        raise ValueError(f"is not a rule. {_HOW}") from None
    if not isinstance(tree, ast.Compare):
        raise ValueError(f"compares nothing. {_HOW}")
    sides = [_expression(side, names) for side in (tree.left, *tree.comparators)]
    return [
        _normalised(left, _RELATIONS[type(relation)], right)
        for relation, (left, right) in zip(tree.ops, pairwise(sides), strict=True)
    ]


def _tokens(text: str, names: list[str]) -> Iterator[str]:
    """Yields the tokens as Python, with `c0` for the first name that it adds to `names`."""
    position, text = 0, text.strip()
    for _ in range(_MAX_TOKENS):
        if position == len(text):
            return
        if not (token := _TOKEN.match(text, position)):
            raise ValueError(f"cannot be read from {text[position:].strip()!r:.20} on. {_HOW}")
        position = token.end()
        if name := token["quoted"] or token["name"]:
            yield f"c{len(names)}"
            names.append(name)
        else:
            yield repr(min(float(token["number"]), 1e300)) if token["number"] else _sign(token)
    raise ValueError(f"has more than the limit of {_MAX_TOKENS} names, numbers and signs.")


def _sign(token: re.Match[str]) -> str:
    return "==" if token["sign"] == "=" else token["sign"]


def _expression(node: ast.expr, names: list[str]) -> Expression:
    match node:
        case ast.Name(id=placeholder):
            return names[int(placeholder[1:])]
        case ast.Constant(value=float(number)):
            return number
        case ast.UnaryOp(op=ast.USub(), operand=operand):
            return Operation(0.0, "-", _expression(operand, names))
        case ast.BinOp(left=left, op=sign, right=right) if type(sign) in _ARITHMETIC:
            sides = _expression(left, names), _expression(right, names)
            return Operation(sides[0], _ARITHMETIC[type(sign)], sides[1])
    raise ValueError(f"has more than `+`, `-`, `*`, `/` and brackets. {_HOW}")


def _normalised(left: Expression, relation: str, right: Expression) -> Operation:
    if not any(names_in(Operation(left, relation, right))):
        raise ValueError(f"names no column. {_HOW}")
    if relation.startswith(">"):
        return Operation(right, relation.replace(">", "<"), left)
    if relation != "==":
        return Operation(left, relation, right)
    for column, formula in ((left, right), (right, left)):
        if isinstance(column, str) and column not in names_in(formula):
            return Operation(column, relation, formula)
    raise ValueError("needs a column alone on one side, as in `total == price * quantity`.")


class Together(Section):
    """Columns whose values occur only in the combinations that the data has."""

    together: Annotated[list[Name], Field(min_length=2, max_length=20)]
    """Their names."""

    def __str__(self) -> str:
        return f"together: [{', '.join(self.together)}]"


class Unique(Section):
    """Columns whose values, taken together, are in no two rows."""

    unique: Annotated[list[Name], Field(min_length=1, max_length=20)]
    """Their names."""

    def __str__(self) -> str:
        return f"unique: [{', '.join(self.unique)}]"


def _checked(value: Any, validate: ValidatorFunctionWrapHandler) -> Any:
    if isinstance(value, dict) and isinstance(value.get("unique"), str):
        value = {**value, "unique": [value["unique"]]}
    try:
        rule = validate(value)
        if isinstance(rule, str):
            parse_rule(rule)
    except ValidationError:
        forms = "`start <= end`, `together: [zip, city]` or `unique: [number]`"
        raise conflict("", f"{value!r:.60} is not a rule. Write one such as {forms}.") from None
    except ValueError as error:
        raise conflict("", f"{value!r:.60} {error}") from None
    return rule


Rule = Annotated[
    Annotated[str, Field(max_length=_MAX_CHARACTERS)] | Together | Unique, WrapValidator(_checked)
]
