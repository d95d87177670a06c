"""Checks a search before it starts, and fills in its defaults."""

from collections.abc import Mapping
from typing import Any

from gradrail._metrics import Goal
from gradrail._spec import Spec, parse_spec
from gradrail._spec.documents import Document, is_within, leaves
from gradrail._spec.search import (
    USUAL_TRIALS,
    Range,
    Search,
    choose_metric,
    default_space,
    for_whole_fields,
)
from gradrail._spec.sweeps import MAX_GROUP_JOBS, blaming, check_path, with_settings
from gradrail.errors import SpecError
from gradrail.resources import SearchPlan, SearchPrivacy

from ..context import Service
from ..queue.resolution import Resolved, resolve

# A trial can be pruned only at an evaluation, so by default it has at least this many.
_EVALUATIONS = 10
# The fields that change what a private job spends. `privacy.clip` does not.
_SPENDING = (
    *("task", "steps", "batch_size", "critic_steps", "privacy", "data", "code", "init_from"),
    *("model.sequence_length", "model.pretrained", "model.tokenizer"),
)


def plan(
    service: Service, document: Mapping[str, Any], search: Search
) -> tuple[SearchPlan, Document]:
    """Returns the plan, and the spec to which each trial's settings are applied."""
    resolved = resolve(service, document)
    spec = resolved.spec
    goal = Goal.of(choose_metric(spec, search.metric), search.order)
    space = for_whole_fields(search.space or default_space(spec), spec)
    # A whole section is applied before any field within it, which it would otherwise replace.
    space = {it: space[it] for it in space if any(f.startswith(f"{it}.") for f in space)} | space
    trials = search.trials or (MAX_GROUP_JOBS if search.device_hours else USUAL_TRIALS)
    trial_spec = with_settings(document, _for_trials(document, spec, search))
    _check_ends(trial_spec, space, spec)
    found = SearchPlan(
        **goal._asdict(),
        **search.model_dump(include={"at", "device_hours", "parallel", "prune"}),
        space={
            field: it.model_dump(mode="json", exclude_defaults=True) for field, it in space.items()
        },
        trials=trials,
        seed=spec.seed if search.seed is None else search.seed,
        privacy=_privacy(resolved, space, trials),
    )
    return found, trial_spec


def _for_trials(document: Mapping[str, Any], spec: Spec, search: Search) -> Document:
    given, changes = dict(leaves(document)), Document()
    # A rollback would lower the learning rate, so the score would be that of other settings.
    if "guard.on_divergence" not in given or spec.guard.on_divergence == "pause":
        changes["guard.on_divergence"] = "fail"
    if search.prune and "eval.every" not in given and not spec.early_stopping:
        changes["eval.every"] = min(spec.eval.every, max(spec.steps // _EVALUATIONS, 1))
    if spec.init_from:
        changes["init_from.step"] = spec.init_from.step
    return changes


def _check_ends(document: Document, space: Mapping[str, Range], spec: Spec) -> None:
    """Parses the spec with each choice and each end of a range, one field at a time."""
    # What an upload holds decides some defaults, such as the network.
    document = with_settings(document, {"data.kind": spec.data.kind} if spec.data.dataset else {})
    for field, own in space.items():
        check_path("search.space", field)
        for value in own.values:
            with blaming("search.space", {field: value}):
                parse_spec(with_settings(document, {field: value}))


def _privacy(resolved: Resolved, space: Mapping[str, Range], trials: int) -> SearchPrivacy | None:
    privacy, ledger = resolved.spec.privacy, resolved.ledger
    fixed = [it for it in space if it in ("privacy", "privacy.epsilon", "privacy.delta")]
    if fixed:
        remedy = "More always scores better. To see how much, use a sweep."
        raise SpecError.at(f"search.space.{fixed[0]}", f"is the budget itself. {remedy}")
    if not (privacy and privacy.delta and ledger):
        return None
    # The sum holds for any trials. The accountant's bound is far lower, but needs them to be alike.
    epsilon, delta = trials * privacy.epsilon, min(trials * privacy.delta, 1)
    if not any(is_within(it, _SPENDING) for it in space if it != "privacy.clip"):
        from gradrail._accounting import spent_together  # SciPy takes a second to import

        epsilon, delta = spent_together(ledger, trials)
    message = (
        f"Every trial trains on the private data. Together the {trials} trials spend up to "
        f"ε {epsilon:.3g} at δ {delta:.2g}, though each reports at most {privacy.epsilon:g}. The "
        "total is what holds for the best model too, since the others led to it. To spend less, "
        "use fewer trials, or search on similar public data."
    )
    return SearchPrivacy(epsilon=epsilon, delta=delta, message=message)
