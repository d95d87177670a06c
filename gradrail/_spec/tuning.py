"""Which fields may change while a job runs, and how."""

import re
from collections.abc import Iterable, Mapping
from typing import Any

from gradrail.errors import FieldProblem, SpecError

from . import FIELD_NAMES, Spec, parse_spec
from .documents import difference, leaves, merge, nested
from .explain import MAX_PROBLEMS, show

_TUNABLE = re.compile(
    r"(\w+\.)?(optimizer\.learning_rate|clipping\.threshold)"
    r"|lipschitz\.(weight|limit)|privacy\.clip|data\.exclude|steps|priority"
    r"|resources\.(replicas|hosts)"
)


def is_tunable(path: str) -> bool:
    return bool(_TUNABLE.fullmatch(path))


def tuned(spec: Spec, patch: Mapping[str, Any]) -> Spec:
    """Returns `spec` with a merge patch applied. Raises if a changed field is not tunable."""
    document, patch = spec.model_dump(mode="json"), nested(patch)
    before = dict(leaves(document))
    # Known fields are checked before parsing, so that a change to `optimizer.name` gets the advice
    # to fork, and not an error about `beta1`.
    _refuse_fixed((p, value) for p, value in leaves(patch) if before.get(p, value) != value)
    changed = parse_spec(merge(document, patch, FIELD_NAMES))
    _refuse_fixed(leaves(difference(document, changed.model_dump(mode="json"))))
    return changed


def _refuse_fixed(changes: Iterable[tuple[str, Any]]) -> None:
    problems = [
        FieldProblem(
            field=path,
            message=f"cannot be changed to {show(value)} on a job under way. Use `fork` to start "
            "a new job from one of its checkpoints. Learning rates, clip thresholds, "
            "`lipschitz.weight`, `lipschitz.limit`, `privacy.clip`, `data.exclude`, `steps` and "
            "`priority` can be tuned.",
        )
        for path, value in changes
        if not is_tunable(path)
    ]
    if problems:
        raise SpecError(problems[:MAX_PROBLEMS])
