"""The job spec. The server, the CLI and the trainer all read it through these classes."""

from collections.abc import Iterator, Mapping
from typing import Any

from pydantic import ValidationError

from gradrail.errors import SpecError

from .base import Section, choice, suggest
from .classifier import ClassifierSpec
from .custom_task import CustomSpec
from .data import SOURCES
from .documents import Document, merge, nested
from .explain import explain, sections, show, variant_name
from .language_model import LanguageModelSpec
from .privacy import without_derived
from .regression import RegressionSpec
from .tabular import TabularSpec
from .uploads import PLACES, section_at, with_section
from .wgan import WganSpec, is_gan

Spec = WganSpec | LanguageModelSpec | ClassifierSpec | RegressionSpec | CustomSpec | TabularSpec
TASKS: dict[str, type[Spec]] = {
    "wgan": WganSpec,
    "language_model": LanguageModelSpec,
    "classifier": ClassifierSpec,
    "regression": RegressionSpec,
    "custom": CustomSpec,
    "tabular": TabularSpec,
}


def _field_names(section: type[Section]) -> Iterator[str]:
    for name, field in section.model_fields.items():
        yield name
        for inner in sections(field.annotation):
            yield from _field_names(inner)


FIELD_NAMES = frozenset(name for task in TASKS.values() for name in _field_names(task))


def parse_spec(document: Mapping[str, Any]) -> Spec:
    """Validates a spec and fills in its defaults."""
    task = "wgan" if is_gan(document.get("task")) else choice(document.get("task"))
    if task is None:
        hint = "".join(
            f" `{key}` must be lower case." for key in ("Task", "TASK") if key in document
        )
        raise SpecError.at("task", f"is required. Add it, as in `task: wgan`.{hint}")
    if not isinstance(task, str) or task not in TASKS:
        raise SpecError.at("task", f"{show(task)} is not known. {suggest(task, TASKS)}")
    try:
        return TASKS[task].model_validate(dict(document))
    except ValidationError as error:
        raise SpecError(explain(error, TASKS[task])) from None


def revise(document: Mapping[str, Any], changes: Mapping[str, Any]) -> Document:
    """Applies a merge patch, and drops the fields that a new variant or data source replaces.

    So `optimizer.name=sgd` keeps the learning rate and forgets Adam's `beta1`, and `data.path`
    takes the place of `data.builtin`.
    """
    document = _without_replaced_sources(dict(document), changes := nested(changes))
    task = TASKS.get(str(choice(changes.get("task", document.get("task")))), WganSpec)
    for field, info in task.model_fields.items():
        old, new = document.get(field), changes.get(field)
        for section in sections(info.annotation):
            if not (section.tag and isinstance(new, Mapping)):
                continue
            if isinstance(old, str):
                document[field] = {section.tag: old}
            elif isinstance(old, Mapping) and choice(new.get(section.tag)) == variant_name(section):
                kept = (key for key in old if key in section.model_fields and old[key] is not None)
                document[field] = {key: old[key] for key in kept}
    return merge(document, changes, FIELD_NAMES)


def forked(
    parent: str, spec: Document, submitted: Document, changes: Mapping[str, Any], step: int | None
) -> Document:
    """Returns the spec of a job that continues from another's checkpoint, with no drill."""
    origin = {"drill": {}, "init_from": {"job": parent, "step": step}}
    return revise(without_derived(spec, submitted) | origin, changes)


def _without_replaced_sources(document: Document, changes: Mapping[str, Any]) -> Document:
    for place in PLACES.values():
        old, new = section_at(document, place), section_at(changes, place)
        if old and any(map(new.get, SOURCES)):
            kept = {key: old[key] for key in old if key not in (*SOURCES, "kind", "exclude")}
            document = with_section(document, place, kept)
    return document
