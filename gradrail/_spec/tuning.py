"""Which fields may change while a job runs, and how."""

import re
from collections.abc import Mapping
from typing import Any

from gradrail.errors import FieldProblem, SpecError

from . import Spec, parse_spec
from .documents import leaves, merge
from .explain import MAX_PROBLEMS, show

_TUNABLE = re.compile(
    r"(\w+\.)?(optimizer\.learning_rate|clipping\.threshold)"
    r"|lipschitz\.(weight|limit)|steps|priority"
)


def tuned(spec: Spec, patch: Mapping[str, Any]) -> Spec:
    """`spec` after a merge patch. Fields that are not tunable may only keep their value."""
    document = spec.model_dump(mode="json")
    changed = parse_spec(merge(document, patch))
    before = dict(leaves(document))
    problems = [
        FieldProblem(
            field=path,
            message=f"cannot be changed to {show(value)} on a job under way. Use `fork` to start "
            "a new job from one of its checkpoints. Learning rates, clip thresholds, "
            "`lipschitz.weight`, `lipschitz.limit`, `steps` and `priority` can be tuned.",
        )
        for path, value in leaves(patch)
        if not _TUNABLE.fullmatch(path) and before.get(path) != value
    ]
    if problems:
        raise SpecError(problems[:MAX_PROBLEMS])
    return changed
