"""What a job can need from a worker's operator: custom networks, data and pretrained models."""

from collections.abc import Collection
from typing import NamedTuple

from gradrail.errors import FieldProblem

from . import Spec
from .base import suggest
from .data import as_folder, is_allowed
from .pretrained import UPLOADED, is_model_allowed

# Stands among the names of networks for any that a job brings as its own code.
ANY_CODE = "*"


class Needs(NamedTuple):
    network: str | None
    uri: str | None
    pretrained: str | None


def needs(spec: Spec) -> Needs:
    plugin = spec.custom.name if spec.custom else None
    uri, use = spec.data.uri and as_folder(spec.data.uri), spec.pretrained
    return Needs(ANY_CODE if spec.code else plugin, uri, use.name if use else None)


def unprovided(
    needed: Needs, networks: Collection[str], prefixes: Collection[str], models: list[str]
) -> FieldProblem | None:
    """Returns the problem if one of the needs is not met, else None."""
    network, uri, pretrained = needed
    if network == ANY_CODE and network not in networks:
        message = (
            "no worker may run a job's own code. Start one with --allow-code, or have its operator "
            "add the file with --plugin and leave `code` out."
        )
        return FieldProblem(field="code", message=message)
    if network and network not in networks:
        plugins = sorted(set(networks) - {ANY_CODE})
        remedy = suggest(network, plugins) if plugins else "Add them with --plugin FILE."
        remedy += " Or send them with the job: `code: {path: FILE}`." * (ANY_CODE in networks)
        message = f"no worker has networks named `{network}`. {remedy}"
        return FieldProblem(field="model.name", message=message)
    if uri and not is_allowed(uri, prefixes):
        allowed = f"They may read under: {', '.join(sorted(prefixes))}. " if prefixes else ""
        message = (
            f"no worker may read {uri.rstrip('/')}. {allowed}"
            "A worker's operator allows a prefix with --allow-uri; `data.path` needs none."
        )
        return FieldProblem(field="data.uri", message=message)
    if pretrained and not is_model_allowed(pretrained, models):
        asked, *names = (it.replace(UPLOADED, "uploads") for it in (pretrained, *models))
        message = (
            f"no worker may load {asked}. They allow: {', '.join(sorted(set(names)))}. A "
            "worker's operator allows a pretrained model with --allow-model."
        )
        return FieldProblem(field="model", message=message)
    return None
